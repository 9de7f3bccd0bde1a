// Writes one section of a packed weight, a word for each thread. The part's fields are arguments,
// so that one shader serves every format.

#include packed_layout

// The bits of a stored row's number, which are 0 for padding. See `BlockCoding::read`.
fn source_bits(row: u32, index: u32) -> u32 {
  let expert = row / u.stored_in_expert;
  let in_expert = row - expert * u.stored_in_expert;
  if ((row >= u.stored_rows) | (in_expert >= u.rows_in_expert) | (index >= u.numbers)) {
    return 0u;
  }
  let block = index / u.numbers_in_block;
  let origin = ((expert * u.rows_in_expert + in_expert) * u.blocks + block) * u.block_bytes;
  var bits = u.flip;
  for (var i = 0u; i < u.field_count; i++) {
    // These are (byte, bits, run, shift) and (first, count, to_bit, per_byte).
    let place = u.table[u.fields + 2u * i];
    let range = u.table[u.fields + 2u * i + 1u];
    let number = index - block * u.numbers_in_block - range.x;
    if (number >= range.y) { continue; }
    let runs = number / place.z;
    let filled = runs / range.w;
    let byte = blocks_get(origin + place.x + number - (runs - filled) * place.z);
    bits ^= extractBits(byte, place.w + (runs - filled * range.w) * place.y, place.y) << range.z;
  }
  return bits;
}

#if IS_TABLE
fn packed_word(at: u32) -> u32 { return u.table[u.entries + at / 4u][at % 4u]; }
#else
fn packed_word(at: u32) -> u32 {
  let tile_words = u.items * select(u.bits, TILE_ROWS, IS_CODES == 1);
  let first_row = at / tile_words * TILE_ROWS;
  if (first_row >= u.stored_rows) { return 0u; }
  let height = tile_height(first_row);
  let in_tile = at % tile_words;
  // The word is part of a stream: a row's codes, or a tile's numbers.
  let first_bit = 32u * select(in_tile, in_tile / height, IS_CODES == 1);
  var word = 0u;
  for (var i = first_bit / u.bits; i * u.bits < first_bit + 32u; i++) {
#if IS_CODES
    let bits = source_bits(first_row + in_tile % height, i);
#else
    let bits = source_bits(first_row + i % height, i / height);
#end
    let bit = i * u.bits;
    word |= select(bits << (bit - first_bit), bits >> (first_bit - bit), bit < first_bit);
  }
  return word;
}
#end

fn run(workgroup: u32, thread: u32) {
  let at = workgroup * THREADS + thread;
  if (at < u.count) { section_set(at, packed_word(at)); }
}
