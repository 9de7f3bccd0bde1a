// Runs the generated `compute` on LANES neighbours. Its inputs are the operands x0, x1, ... and its
// outputs y0, y1, ... They are also the first operands of the loop `steps`, before the index.

fn load_inputs(offsets: steps_Offsets) -> array<Inputs, LANES> {
#for k INPUTS
  let x$k = x$k_load(offsets[$k]);
#end
  return array(
#for i LANES
      Inputs(
#for k INPUTS
          x$k[$i],
#end
#if HAS_INDEX
          offsets[INPUTS + OUTPUTS] + $i * u.index_step),
#else
          0u),
#end
#end
  );
}

fn run_program(offsets: steps_Offsets) {
  let inputs = load_inputs(offsets);
#for i LANES
  let outputs$i = compute(inputs[$i]);
#end
#for k OUTPUTS
  y$k_store(offsets[INPUTS + $k], y$k_Vector(
#for i LANES
      outputs$i.y$k,
#end
  ));
#end
}
