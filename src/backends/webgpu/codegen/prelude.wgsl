// Types, and their codes in memory. With `integers` and `math`, this is the library of every
// shader.

// The compute types have the names of their dtypes. The low word of 64 bits comes first.
alias int32 = i32;
alias uint32 = u32;
alias int64 = vec2<u32>;
alias uint64 = vec2<u32>;
alias float32 = f32;
alias complex64 = vec2<f32>;

// A compiler may assume that floats are finite and that their arithmetic is exact. So special
// values are told by their bits, and `opaque` hides a value from it.

const SIGN = 0x80000000u;
const INFINITE = 0x7F800000u;

fn bits_of(x: f32) -> u32 { return bitcast<u32>(x); }
fn float_of(bits: u32) -> f32 { return bitcast<f32>(bits); }
fn magnitude(x: f32) -> u32 { return bits_of(x) & ~SIGN; }
fn is_nan(x: f32) -> bool { return magnitude(x) > INFINITE; }
fn is_finite(x: f32) -> bool { return magnitude(x) < INFINITE; }
fn opaque(x: f32) -> f32 { return float_of(bits_of(x) ^ u.zero); }
fn opaque_float_of(bits: u32) -> f32 { return float_of(bits ^ u.zero); }
fn infinity() -> f32 { return opaque_float_of(INFINITE); }
fn nan() -> f32 { return opaque_float_of(0x7FC00000u); }

// `decode` takes a stored element to its compute type, and `encode` takes it back. The code of a
// narrow type is in the low bits of a word, whose others are 0.

fn decode_bool(code: u32) -> u32 { return u32(code != 0u); }
fn decode_int8(code: u32) -> i32 { return bitcast<i32>(code << 24u) >> 24u; }
fn decode_int16(code: u32) -> i32 { return bitcast<i32>(code << 16u) >> 16u; }
fn decode_int32(code: u32) -> i32 { return bitcast<i32>(code); }
fn decode_bfloat16(code: u32) -> f32 { return float_of(code << 16u); }
fn decode_float16(code: u32) -> f32 { return decode_narrow(code, 15u, 10u, 0x7C00u); }
fn decode_float8_e4m3fn(code: u32) -> f32 { return decode_narrow(code, 7u, 3u, 0x7Fu); }
fn decode_float8_e5m2(code: u32) -> f32 { return decode_narrow(code, 7u, 2u, 0x7Cu); }
fn decode_float32(code: u32) -> f32 { return float_of(code); }
fn decode_complex64(code: vec2<u32>) -> complex64 { return bitcast<complex64>(code); }

fn encode_bool(x: u32) -> u32 { return x; }
fn encode_int8(x: i32) -> u32 { return bitcast<u32>(x) & 0xFFu; }
fn encode_int16(x: i32) -> u32 { return bitcast<u32>(x) & 0xFFFFu; }
fn encode_int32(x: i32) -> u32 { return bitcast<u32>(x); }
fn encode_uint8(x: u32) -> u32 { return x & 0xFFu; }
fn encode_uint16(x: u32) -> u32 { return x & 0xFFFFu; }
fn encode_uint32(x: u32) -> u32 { return x; }
fn encode_float16(x: f32) -> u32 { return encode_narrow(x, 15u, 10u, 0x7C00u); }
fn encode_float8_e4m3fn(x: f32) -> u32 { return encode_narrow(x, 7u, 3u, 0x7Eu); }
fn encode_float8_e5m2(x: f32) -> u32 { return encode_narrow(x, 7u, 2u, 0x7Cu); }
fn encode_float32(x: f32) -> u32 { return bits_of(x); }
fn encode_complex64(x: complex64) -> vec2<u32> { return bitcast<vec2<u32>>(x); }

#for t uint8 uint16 uint32
fn decode_$t(code: u32) -> u32 { return code; }
#end
#for t int64 uint64
fn decode_$t(code: vec2<u32>) -> $t { return code; }
fn encode_$t(x: $t) -> vec2<u32> { return x; }
#end

fn encode_bfloat16(x: f32) -> u32 {
  let bits = bits_of(x);
  return select(bits + 0x7FFFu + ((bits >> 16u) & 1u), bits | 0x7FFF0000u, is_nan(x)) >> 16u;
}

// A narrow float has `width` bits after its sign, of which `mantissa` are the mantissa's.

// The difference of the exponent biases, in the exponent field of a float.
fn rebias(width: u32, mantissa: u32) -> u32 {
  return (128u - (1u << (width - mantissa - 1u))) << 23u;
}

fn smallest_subnormal(width: u32, mantissa: u32) -> u32 {
  return rebias(width, mantissa) - ((mantissa - 1u) << 23u);
}

fn decode_narrow(code: u32, width: u32, mantissa: u32, first_special: u32) -> f32 {
  let size = code & ((1u << width) - 1u);
  let normal = (size << (23u - mantissa)) + rebias(width, mantissa);
  let subnormal = bits_of(f32(size) * float_of(smallest_subnormal(width, mantissa)));
  let bits = select(normal, subnormal, size < (1u << mantissa));
  return float_of(bits | select(0u, INFINITE, size >= first_special) | ((code >> width) << 31u));
}

// GPUs convert `float16` in one instruction, so products load FP8 by way of it. These give the floats
// of bytes 1 and 3 of a word.
fn odd_bytes_float8_e5m2(word: u32) -> vec2<f32> { return unpack2x16float(word & 0xFF00FF00u); }
fn odd_bytes_float8_e4m3fn(word: u32) -> vec2<f32> {
  let sizes = (word >> 1u) & 0x3F803F80u;
  // Only the code of NaN carries into the exponent's top bit.
  let nans = (sizes + 0x00800080u) & 0x40004000u;
  return unpack2x16float(sizes | nans | (word & 0x80008000u)) * 256.0;
}

fn encode_narrow(x: f32, width: u32, mantissa: u32, overflow: u32) -> u32 {
  let bits = magnitude(x);
  let shift = 23u - mantissa;
  let rounded = bits + ((bits >> shift) & 1u) + (1u << (shift - 1u)) - 1u;
  let normal = min((rounded - rebias(width, mantissa)) >> shift, overflow);
  let units = float_of(bits) * float_of((254u << 23u) - smallest_subnormal(width, mantissa));
  let code = select(normal, u32(round(units)), bits < rebias(width, mantissa) + (1u << 23u));
  return select(code, (1u << width) - 1u, is_nan(x)) | ((bits_of(x) >> 31u) << width);
}
