// The arithmetic of an `Element`, which is complex if IS_COMPLEX. `held` keeps a compiler from
// merging a result into the next operation.

#if IS_COMPLEX
alias Element = vec2<f32>;
fn from_real(x: f32) -> Element { return Element(x, 0.0); }
fn real_part(z: Element) -> f32 { return z.x; }
fn imaginary_part(z: Element) -> f32 { return z.y; }
fn conjugate(z: Element) -> Element { return Element(z.x, -z.y); }
fn squared(z: Element) -> f32 { return z.x * z.x + z.y * z.y; }
fn modulus(z: Element) -> f32 { return hypot_float32(z.x, z.y); }
// Within a small factor of the modulus.
fn size_of(z: Element) -> f32 { return abs(z.x) + abs(z.y); }
fn product(a: Element, b: Element) -> Element { return a.x * b + a.y * Element(-b.y, b.x); }
fn held(z: Element) -> Element { return Element(opaque(z.x), opaque(z.y)); }
fn over_real(z: Element, by: f32) -> Element {
  return held(Element(divide_float32(z.x, by), divide_float32(z.y, by)));
}
fn quotient(a: Element, b: Element) -> Element {
  let scale = max(abs(b.x), abs(b.y));
  let unit = over_real(b, scale);
  return over_real(product(over_real(a, scale), conjugate(unit)), squared(unit));
}
#else
alias Element = f32;
fn from_real(x: f32) -> Element { return x; }
fn real_part(x: Element) -> f32 { return x; }
fn imaginary_part(x: Element) -> f32 { return 0.0; }
fn conjugate(x: Element) -> Element { return x; }
fn squared(x: Element) -> f32 { return x * x; }
fn modulus(x: Element) -> f32 { return abs(x); }
fn size_of(x: Element) -> f32 { return abs(x); }
fn product(a: Element, b: Element) -> Element { return a * b; }
fn held(x: Element) -> Element { return opaque(x); }
fn over_real(x: Element, by: f32) -> Element { return opaque(divide_float32(x, by)); }
fn quotient(a: Element, b: Element) -> Element { return over_real(a, b); }
#end
