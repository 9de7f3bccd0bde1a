// The layout of a packed weight.
//
// Four neighbouring rows are a *quad*, which shaders decode as vectors, and eight quads a *tile*.
// Each expert's rows are padded to whole quads, and the experts follow each other. The last tile
// has only the quads that are left.
//
// Each part of the format has a section of words, and the codes' table comes last. A section is a
// stream of *items* with no bits between them, ordered by tile, then by place in the row, then by
// row. An item is one number, except for codes. Those lie side by side in their row, which is
// padded to *chunks* of 32, and an item is one word of that row.
//
// So a chunk of b-bit codes is b vectors of four words for a quad, whatever b is, and eight threads
// read 128 neighbouring bytes.

const TILE_ROWS = 32u;

fn stored_row(expert: u32, row: u32) -> u32 { return expert * u.stored_in_expert + row; }

// The number of rows in the tile that has a stored row.
fn tile_height(row: u32) -> u32 { return min(u.stored_rows - (row & ~31u), TILE_ROWS); }

// The word of its section that has an item of codes, of which a row has `items`.
fn code_word_at(row: u32, item: u32, items: u32) -> u32 {
  return (row & ~31u) * items + item * tile_height(row) + row % TILE_ROWS;
}

struct BitPosition {
  word: u32,
  shift: u32,
}

// Where in its section an item of any other part begins.
fn number_at(row: u32, item: u32, items: u32, bits: u32) -> BitPosition {
  let bit = (item * tile_height(row) + row % TILE_ROWS) * bits;
  return BitPosition(row / TILE_ROWS * items * bits + bit / 32u, bit % 32u);
}

// 32 bits of two neighbouring words, from `shift` on.
fn bits_across(low: u32, high: u32, shift: u32) -> u32 {
  return (low >> shift) | ((high << 1u) << (31u - shift));
}
