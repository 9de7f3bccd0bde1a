// Finds the sequence that a tile of attention belongs to, and loads its rows, also from pages.

// A batch entry or a packed sequence, with one head of k and v.
struct Sequence {
  number: u32,
  // The same number, or 0 if the sequences are packed.
  batch: u32,
  head: u32,
  first_query: u32,
  queries: u32,
  first_key: u32,
  keys: u32,
  // The number of keys, including the padding after the valid ones.
  key_slots: u32,
}
var<private> sequence: Sequence;

// `key_bounds` has the keys' starts if they are packed, and otherwise their lengths.
#for t query_starts key_bounds page_table
fn $t_at(at: u32) -> int64 {
#if $t_Type == int32
  return convert_int32_to_int64($t_get(at));
#else
  return $t_get(at);
#end
}
#end

fn is_index(x: int64, size: u32) -> bool { return (x.y == 0u) & (x.x < size); }

fn clamped(x: int64, low: u32, high: u32) -> u32 {
  return select(clamp(select(high, x.x, x.y == 0u), low, high), low, is_negative(x));
}

fn pair_count() -> u32 { return sequence.queries * u.gqa_ratio; }

// The number of a packed sequence's first tile. Every sequence gets one tile more than its rows
// fill, so this can be computed from its start alone.
fn first_tile_of(number: u32) -> u32 {
#if OWNS_QUERIES
  return clamped(query_starts_at(number), 0u, u.queries) * u.gqa_ratio / OWN + number;
#else
  return clamped(key_bounds_at(number), 0u, u.keys) / OWN + number;
#end
}

// Finds a tile's sequence, by binary search if they are packed, and returns the tile's first row.
fn find_sequence(tile: u32, batch: u32, head: u32) -> u32 {
  if (u.packed_sequences == 0u) {
    var keys = u.keys;
    if (u.has_lengths != 0u) { keys = clamped(key_bounds_at(batch), 0u, u.keys); }
    sequence = Sequence(batch, batch, head, 0u, u.queries, 0u, keys, u.keys);
    return tile * OWN;
  }
  var number = 0u;
  for (var step = 1u << firstLeadingBit(u.packed_sequences); step > 0u; step >>= 1u) {
    let later = min(number + step, u.packed_sequences - 1u);
    if (first_tile_of(later) <= tile) { number = later; }
  }
  let query = clamped(query_starts_at(number), 0u, u.queries);
  let queries = clamped(query_starts_at(number + 1u), query, u.queries) - query;
#if IS_PAGED
  let key = 0u;
  let keys = clamped(key_bounds_at(number), 0u, u.keys);
#else
  let key = clamped(key_bounds_at(number), 0u, u.keys);
  let keys = clamped(key_bounds_at(number + 1u), key, u.keys) - key;
#end
  sequence = Sequence(number, 0u, head, query, queries, key, keys, keys);
  return (tile - min(first_tile_of(number), tile)) * OWN;
}

#if CHECKS_LENGTHS
#include fault

// Reports a length that is out of range, and beside pages, query starts that do not rise from 0 to
// the number of tokens.
fn check_sequences(thread: u32) {
  for (var number = thread; number < u.sequences; number += THREADS) {
    let length = key_bounds_at(number);
    if (!is_index(length, u.keys + 1u)) {
      report_fault(vec2(u.lengths_low, u.lengths_high), length, u.keys);
    }
#if IS_PAGED
    if (u.packed_sequences == 0u) { continue; }
    let start = query_starts_at(number);
    let end = query_starts_at(number + 1u);
    let rises = is_index(end, u.queries + 1u) & is_index(start, end.x + 1u);
    let spans = ((number > 0u) | (start.x == 0u)) & ((number + 1u < u.sequences) | (end.x == u.queries));
    if (!(rises & spans)) { report_fault(vec2(u.starts_low, u.starts_high), start, 0u); }
#end
  }
}
#end

#for t q dy y mask statistics
fn $t_pair_at(pair: u32) -> u32 {
  let query = pair / u.gqa_ratio;
  let head = (sequence.head - query) * u.gqa_ratio + pair;
  return sequence.batch * u.$t_batch + head * u.$t_head +
      (sequence.first_query + query) * u.$t_row;
}
#end

#for t k v y
fn $t_key_at(key: u32) -> u32 {
  return sequence.batch * u.$t_batch + sequence.head * u.$t_head +
      (sequence.first_key + key) * u.$t_row;
}
#end

#for t q dy
fn $t_four(pair: u32, column: u32) -> vec4<f32> {
  let is_inside = (pair < pair_count()) & (column < u.$t_size);
  return select(vec4(0.0), $t_floats(select(0u, $t_pair_at(pair) + column, is_inside)), is_inside);
}
#end

#if IS_PAGED
// The entry of the page table for some keys of the sequence.
fn page_entry(entry: u32) -> int64 {
  return page_table_at(sequence.number * u.page_table_row + entry * u.page_table_step);
}

// Reports a page that the keys from `begin` to `end` need, and that is out of range.
fn check_pages(begin: u32, end: u32, thread: u32) {
  for (var i = (begin >> u.page_shift) + thread; (begin < end) & ((i << u.page_shift) < end); i += THREADS) {
    let page = page_entry(i);
    if (!is_index(page, u.pages)) { report_fault(vec2(u.pages_low, u.pages_high), page, u.pages); }
  }
}

// The pages of the 64 keys in use, which begin at a multiple of 16. Those of `key` are at
// `key / 16 % 4`, and are `u.pages` if it must not be read.
var<private> tile_pages: vec4<u32>;

fn find_pages(first_key: u32) {
#for i 4
  let key$i = first_key + (16 * $i - first_key) % 64u;
  let page$i = page_entry(min(key$i, sequence.keys - 1u) >> u.page_shift);
  tile_pages[$i] = select(u.pages, page$i.x, is_index(page$i, u.pages));
#end
}

#for t k v
// What multiplies the elements of the sequence's head.
fn $t_scale() -> f32 {
  return select(1.0, $t_scales_get(sequence.head * u.$t_scales_step), u.$t_has_scales != 0u);
}
#end

fn page_of(key: u32) -> u32 {
  let two = select(tile_pages.xy, tile_pages.zw, (key & 32u) != 0u);
  return select(two.x, two.y, (key & 16u) != 0u);
}
#end

#for t k v
fn $t_four(key: u32, column: u32) -> vec4<f32> {
  var is_inside = (key < sequence.keys) & (column < u.$t_size);
#if IS_PAGED
  let page = page_of(key);
  is_inside &= page < u.pages;
  let row = page * u.$t_batch + sequence.head * u.$t_head + (key & ((1u << u.page_shift) - 1u)) * u.$t_row;
#else
  let row = $t_key_at(key);
#end
  return select(vec4(0.0), $t_floats(select(0u, row + column, is_inside)), is_inside);
}
#end
