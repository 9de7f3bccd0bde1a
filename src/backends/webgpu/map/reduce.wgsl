// Parallel reduction with a fused prologue. A row group reduces the program's one output over the
// loop `steps`, for one step of the loop `kept`. A thread's lanes run over `steps` if RESULT_LANES
// is 1, and otherwise over `kept`. A long reduction is split, as in split-K: each split has its own
// workgroups and writes its own partial results.

#include program
#include row_group combine Accumulator

fn terms_at(origin: steps_Offsets, step: u32) -> array<Accumulator, LANES> {
  var offsets = steps_offsets(step);
#for k OPERANDS
  offsets[$k] += origin[$k];
#end
  let inputs = load_inputs(offsets);
  return array<Accumulator, LANES>(
#for i LANES
      compute(inputs[$i]).y0,
#end
  );
}

fn run(workgroup: u32, thread: u32) {
  let split = workgroup / u.workgroups_in_split;
  let position = row_group_of(workgroup - split * u.workgroups_in_split, thread);
  let origin = kept_offsets(min(position, u.results - 1u));
  let first = split * u.split_length;
  let count = select(0u, min(u.split_length, u.steps - first), position < u.results);
#for i LANES
  var acc$i = identity();
#end
  for (var at = member_of(thread); at < count; at += UNROLL * u.row_group_size) {
    // Past the end it reads a valid position again, which keeps the loads free of branches.
#for j UNROLL
    let terms$j = terms_at(origin, first + min(at + $j * u.row_group_size, count - 1u));
#end
    // The unrolled terms are combined with each other first, which shortens the chain of roundings.
#for i LANES
    var sum$i = terms0[$i];
#for j UNROLL
#if $j != 0
    sum$i = select(sum$i, combine(sum$i, terms$j[$i]), at + $j * u.row_group_size < count);
#end
#end
    acc$i = combine(acc$i, sum$i);
#end
  }
#if RESULT_LANES != LANES
  acc0 = combine(combine(acc0, acc1), combine(acc2, acc3));
#end
#for i RESULT_LANES
  acc$i = row_group_combine(acc$i, thread);
#end
  if ((position < u.results) & (member_of(thread) == 0u)) {
#for i RESULT_LANES
    y_set(split * u.results_in_split + origin[INPUTS] + $i * u.y_step, acc$i);
#end
  }
}
