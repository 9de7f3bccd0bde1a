// A whole loop as one kernel: each thread runs all the steps of one example, with the carry in
// registers. An operand's `step` goes from one step to the next.

fn run(workgroup: u32, thread: u32) {
  let example = workgroup * THREADS + thread;
  if (example >= u.count) { return; }
  let offsets = examples_offsets(example);
  var inputs = Inputs();
#for k INPUTS
  inputs.x$k = x$k_get(offsets[$k]);
#end
  for (var at = 0u; at < u.steps; at += 1u) {
#for k CHANGING
#if $k < CARRIED
#else
    inputs.x$k = x$k_get(offsets[$k] + at * u.x$k_step);
#end
#end
    let outputs = compute(inputs);
#for k OUTPUTS
#if $k < CARRIED
    inputs.x$k = outputs.y$k;
#else
    y$k_set(offsets[INPUTS + $k] + at * u.y$k_step, outputs.y$k);
#end
#end
#if ENDS_EARLY
    if (outputs.y0 == 0u) { break; }
#end
  }
#for k CARRIED
  y$k_set(offsets[INPUTS + $k], inputs.x$k);
#end
}
