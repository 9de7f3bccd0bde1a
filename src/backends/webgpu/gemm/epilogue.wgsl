// A product's epilogue: the generated program, whose first input is the accumulators. The loop
// `steps` runs over the rows of all results.

#include program

var<private> sums: array<Total, LANES>;
fn x0_load(at: u32) -> array<Total, LANES> { return sums; }

fn run_epilogue(step: u32, column: u32, totals: array<Total, LANES>) {
  sums = totals;
  var offsets = steps_offsets(step);
#for k INPUTS
#if $k != 0
  offsets[$k] += column * u.x$k_step;
#end
#end
#for k OUTPUTS
  offsets[INPUTS + $k] += part_offset + column;
#end
  run_program(offsets);
}
