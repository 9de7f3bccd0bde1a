// A GEMM's fused epilogue: the generated program, whose first input is the accumulators. The loop
// `steps` runs over the rows of all results.

#include program

var<private> accumulators: array<Accumulator, LANES>;
fn x0_load(at: u32) -> array<Accumulator, LANES> { return accumulators; }

fn run_epilogue(step: u32, column: u32, acc: array<Accumulator, LANES>) {
  accumulators = acc;
  var offsets = steps_offsets(step);
#for k INPUTS
#if $k != 0
  offsets[$k] += column * u.x$k_step;
#end
#end
#for k OUTPUTS
  offsets[INPUTS + $k] += split_offset + column;
#end
  run_program(offsets);
}
