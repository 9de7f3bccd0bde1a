// Runs several small kernels, its *stages*, in one dispatch. See `LaunchMerger`. What a stage
// declares ends in its number, and its uniforms are `u.stage` and that number.

fn run(workgroup: u32, thread: u32) {
#for k STAGES
#if IS_CHAINED$k
  if (workgroup == u.first$k) {
    for (var turn = 0u; turn < u.stage$k.end_workgroup; turn++) {
      run_stage$k(turn, thread);
      storageBarrier();
      workgroupBarrier();
    }
  }
#else
  if (workgroup - u.first$k < u.stage$k.end_workgroup) { run_stage$k(workgroup - u.first$k, thread); }
#end
#end
}
