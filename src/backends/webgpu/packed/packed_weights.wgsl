// Decodes a packed weight, for the four rows of a quad at once. The operand `codes` is their
// section, and `numbers` is all that follows it. The kernel defines `table_entry`.

#include packed_layout

// Four neighbouring elements of each row of a quad. The rows are the lanes.
alias QuadBlock = array<vec4<f32>, 4>;

// Each of these takes codes with zeros above them.
fn floats_of_float32(bits: vec4<u32>) -> vec4<f32> { return bitcast<vec4<f32>>(bits); }
fn floats_of_bfloat16(bits: vec4<u32>) -> vec4<f32> { return floats_of_float32(bits << vec4(16u)); }
fn floats_of_float16(bits: vec4<u32>) -> vec4<f32> {
  return vec4(unpack2x16float(bits.x).x, unpack2x16float(bits.y).x, unpack2x16float(bits.z).x,
              unpack2x16float(bits.w).x);
}
fn floats_of_float8_e4m3fn(bits: vec4<u32>) -> vec4<f32> {
  let pairs = (bits.xz << vec2(8u)) | (bits.yw << vec2(24u));
  return vec4(odd_bytes_float8_e4m3fn(pairs.x), odd_bytes_float8_e4m3fn(pairs.y));
}

// The bits of a quad's numbers in the section that begins at `start`.
fn quad_bits(start: u32, at: BitPosition, bits: u32) -> vec4<u32> {
  let word = start + at.word;
  if (bits == 32u) {
    return vec4(numbers_get(word), numbers_get(word + 1u), numbers_get(word + 2u),
                numbers_get(word + 3u));
  }
  let low = numbers_get(word);
  if (bits == 16u) {
    return (vec2(low, numbers_get(word + 1u)).xxyy >> vec4(0u, 16u, 0u, 16u)) & vec4(0xFFFFu);
  }
  var four = low >> at.shift;
  if (8u % bits != 0u) {
    four = bits_across(low, numbers_get(word + (at.shift + 4u * bits - 1u) / 32u), at.shift);
  }
  return (vec4(four) >> (vec4(0u, 1u, 2u, 3u) * bits)) & vec4((1u << bits) - 1u);
}

#for p scale minimum group_scales group_minimums
// The numbers that apply to element `j` of a chunk. An absent part is a factor of 1.
fn $p_of(row: u32, chunk: u32, j: u32) -> vec4<f32> {
#if $p_BITS == 0
  return vec4(1.0);
#else
  let item = select((32u * chunk + j) / $p_SPAN, chunk / max($p_SPAN / 32, 1), $p_SPAN % 32 == 0);
  let bits = quad_bits(u.$p_start, number_at(row, item, u.$p_items, $p_BITS), $p_BITS);
#if $p_ENCODING == INTEGER
  return vec4<f32>(vec4<i32>(bits) - $p_OFFSET);
#elif $p_ENCODING == POWER_OF_TWO
  return bitcast<vec4<f32>>(max(vec4<i32>(bits) + (127 - $p_OFFSET), vec4(0)) << vec4(23u));
#end
#for e float32 bfloat16 float16 float8_e4m3fn
#if $p_ENCODING == $e
  return floats_of_$e(bits);
#end
#end
#end
}
#end

// An element is `scale` times its code's value, plus `bias`.
struct Scaling {
  scale: vec4<f32>,
  bias: vec4<f32>,
}

fn scaling_of(row: u32, chunk: u32, j: u32) -> Scaling {
  let scale = scale_of(row, chunk, j) * group_scales_of(row, chunk, j);
  let minimum = minimum_of(row, chunk, j) * group_minimums_of(row, chunk, j);
#if MINIMUM_RULE == ADDED
  return Scaling(scale, minimum);
#elif MINIMUM_RULE == SUBTRACTED
  return Scaling(scale, -minimum);
#else
  return Scaling(scale, -scale * minimum);
#end
}

fn scaled_values(values: vec4<f32>, scaling: Scaling) -> vec4<f32> {
#if minimum_BITS
  return fma(values, scaling.scale, scaling.bias);
#else
  return values * scaling.scale;
#end
}

// One of the `codes_BITS` vectors of a quad's chunk.
fn code_words(row: u32, chunk: u32, which: u32) -> vec4<u32> {
  return codes_load(code_word_at(row, chunk * codes_BITS + which, u.codes_items));
}

// Which of those vectors have the first and the last bit of the four codes from `j` on.
fn first_vector(j: u32) -> u32 { return j * codes_BITS / 32u; }
fn last_vector(j: u32) -> u32 { return ((j + 4u) * codes_BITS - 1u) / 32u; }

#if codes_ENCODING == INTEGER
// Converting integers is slow. So each code stays where it is, as the mantissa of a float in which
// its lowest bit is worth 1, and that float's leading power of two is subtracted exactly.
fn value_at(codes: vec4<u32>, bit: u32) -> vec4<f32> {
  let moved = select(0u, 16u, bit + codes_BITS > 23u);
  let mask = ((1u << codes_BITS) - 1u) << (bit - moved);
  let power = (150u - bit + moved) << 23u;
  // An instruction holds one constant, so the other is hidden, which keeps it in a register.
  let mantissas = (codes >> vec4(moved)) & vec4(mask);
  return bitcast<vec4<f32>>(mantissas | vec4(power ^ u.zero)) - (float_of(power) + codes_OFFSET);
}
#elif codes_ENCODING == TABLE
fn value_at(codes: vec4<u32>, bit: u32) -> vec4<f32> {
  let entries = (codes >> vec4(bit)) & vec4(15u);
  return vec4(table_entry(entries.x), table_entry(entries.y), table_entry(entries.z),
              table_entry(entries.w));
}
#end
#for e float8_e4m3fn float8_e5m2
#if codes_ENCODING == $e
fn value_at(codes: vec4<u32>, bit: u32) -> vec4<f32> {
  return vec4(
#for r 4
      odd_bytes_$e(codes[$r] << (8u - bit % 16u))[bit / 16u],
#end
  );
}
#end
#end

// The values of the four codes from `j` on, given their first and last vectors.
fn values_of(first: vec4<u32>, last: vec4<u32>, j: u32) -> QuadBlock {
  let shift = j * codes_BITS % 32u;
  var codes = first >> vec4(shift);
  if ((8 % codes_BITS != 0) & (shift + 4u * codes_BITS > 32u)) { codes |= last << vec4(32u - shift); }
  return QuadBlock(
#for i 4
      value_at(codes, $i * codes_BITS),
#end
  );
}
