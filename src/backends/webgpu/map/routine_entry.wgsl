// Calls the routine $A on each element. It never sees a NaN.

fn run(workgroup: u32, thread: u32) {
  let at = workgroup * THREADS + thread;
  if (at >= u.count) { return; }
  var given = vec4<f32>();
  var has_nan = false;
#for i INPUTS
  given[$i] = x$i_get(at * u.x$i_step);
  has_nan |= is_nan(given[$i]);
#end
  var result = nan();
  if (!has_nan) { result = $A(given); }
  y_set(at, nan_unless(steps_taken < MOST_STEPS, result));
}
