// The operand $X, of $DTYPE elements with $BITS bits in the binding $B. Positions count elements
// from the operand's first, and wrap, so strides may be negative.
//
// `get` and `set` move one element, and `load` and `store` $LANES that are `u.$X_step` apart.

#if $LANES == 1
alias $X_Vector = array<$TYPE, 1>;
#elif $BITS == 64
alias $X_Vector = array<$TYPE, 4>;
#else
alias $X_Vector = vec4<$TYPE>;
#end
const $X_MASK = 0xFFFFFFFFu >> (32u - min($BITSu, 32u));

fn $X_word_of(at: u32) -> u32 { return (u.$X_offset + at) / (32u / $BITSu); }
fn $X_shift_of(at: u32) -> u32 { return ((u.$X_offset + at) * $BITSu) & 31u; }

fn $X_get(at: u32) -> $TYPE {
#if $BITS == 64
  return decode_$DTYPE($B_pair(u.$X_offset + at));
#elif $BITS == 32
  return decode_$DTYPE($B_word(u.$X_offset + at));
#else
  return decode_$DTYPE(($B_word($X_word_of(at)) >> $X_shift_of(at)) & $X_MASK);
#end
}

// No other thread may write the element, though they may write others in its word.
fn $X_set(at: u32, value: $TYPE) {
#if $BITS == 64
  $B_set_pair(u.$X_offset + at, encode_$DTYPE(value));
#elif $BITS == 32
  $B_write(u.$X_offset + at, encode_$DTYPE(value));
#else
  let change = ($B_read($X_word_of(at)) >> $X_shift_of(at)) ^ encode_$DTYPE(value);
  _ = $B_Xor($X_word_of(at), (change & $X_MASK) << $X_shift_of(at));
#end
}

// What `get` would give after `set`.
fn $X_rounded(value: $TYPE) -> $TYPE { return decode_$DTYPE(encode_$DTYPE(value)); }

// Atomic accesses to the words of the binding.
fn $X_read(word: u32) -> u32 { return $B_read(word); }
fn $X_replace(word: u32, old: u32, value: u32) -> bool { return $B_replace(word, old, value); }
fn $X_add(word: u32, value: u32) -> u32 { return $B_Add(word, value); }
fn $X_exchange(word: u32, value: u32) -> u32 { return $B_Exchange(word, value); }

#if $PACKED
fn $X_load(at: u32) -> $X_Vector {
  let vector = (u.$X_offset + at) >> 2u;
#if $BITS == 64
  let first = $B_quad(2u * vector);
  let second = $B_quad(2u * vector + 1u);
  let codes = array(first.xy, first.zw, second.xy, second.zw);
#elif $BITS == 32
  let codes = $B_quad(vector);
#elif $BITS == 16
  let codes = ($B_pair(vector).xxyy >> vec4(0u, 16u, 0u, 16u)) & vec4(0xFFFFu);
#else
  let codes = (vec4($B_word(vector)) >> vec4(0u, 8u, 16u, 24u)) & vec4(0xFFu);
#end
  return $X_Vector(decode_$DTYPE(codes[0]), decode_$DTYPE(codes[1]), decode_$DTYPE(codes[2]),
                   decode_$DTYPE(codes[3]));
}

fn $X_store(at: u32, values: $X_Vector) {
  let vector = (u.$X_offset + at) >> 2u;
#for i 4
  let code$i = encode_$DTYPE(values[$i]);
#end
#if $BITS == 64
  $B_set_quad(2u * vector, vec4(code0, code1));
  $B_set_quad(2u * vector + 1u, vec4(code2, code3));
#elif $BITS == 32
  $B_set_quad(vector, vec4(code0, code1, code2, code3));
#elif $BITS == 16
  $B_set_pair(vector, vec2(code0 | (code1 << 16u), code2 | (code3 << 16u)));
#else
  $B_write(vector, code0 | (code1 << 8u) | (code2 << 16u) | (code3 << 24u));
#end
}
#else
fn $X_load(at: u32) -> $X_Vector {
#if $REPEATED
  let value = $X_get(at);
  return $X_Vector(value, value, value, value);
#else
  return $X_Vector(
#for i $LANES
      $X_get(at + $i * u.$X_step),
#end
  );
#end
}

fn $X_store(at: u32, values: $X_Vector) {
#for i $LANES
  $X_set(at + $i * u.$X_step, values[$i]);
#end
}
#end

// `load` for the inner loop of a product: four floats, by the GPU's own conversion where it has one.
fn $X_floats(at: u32) -> vec4<f32> {
#if $HALVES
  let pair = $B_pair((u.$X_offset + at) >> 2u);
  return vec4(unpack2x16float(pair.x), unpack2x16float(pair.y));
#elif $QUARTERS
  let word = $B_word((u.$X_offset + at) >> 2u);
  return vec4(odd_bytes_$DTYPE(word << 8u), odd_bytes_$DTYPE(word)).xzyw;
#else
  return vec4<f32>($X_load(at));
#end
}
