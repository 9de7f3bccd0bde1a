// Special functions: the routines of `primitives/routines` in f32, with methods that need fewer
// digits. A shader compiler inlines every call, so large functions are called from few places.

const PI = 3.141592653589793;
const EPSILON = 0x1p-24f;
const TINY = 0x1p-126f;

// Mesa's software driver leaves its loops after 65,535 rounds in all. A routine gives NaN well
// before that, and so no kernel hangs.
const MOST_STEPS = 16384.0;
var<private> steps_taken: f32;

fn may_step() -> bool {
  steps_taken += 1.0;
  return steps_taken < MOST_STEPS;
}

fn is_whole(x: f32) -> bool { return is_finite(x) & (x == floor(x)); }
fn is_odd(x: f32) -> bool { return 0.5 * x != floor(0.5 * x); }
// Whether the gamma function has a pole there.
fn is_pole(x: f32) -> bool { return (x <= 0.0) & is_whole(x); }

#include routine_pairs
#include routine_gamma
#include routine_hypergeometric
#include routine_legendre
#include routine_entry ROUTINE
