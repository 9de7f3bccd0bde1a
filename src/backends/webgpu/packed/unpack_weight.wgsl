// Reads one part of some rows of a packed weight, LANES numbers for each thread.

#include fault
#include packed_layout

fn number_of(row: u32, index: u32) -> u32 {
#if IS_CODES
  let bit = index * u.bits;
  let first = BitPosition(code_word_at(row, bit / 32u, u.items), bit % 32u);
  let last = code_word_at(row, (bit + u.bits - 1u) / 32u, u.items);
#else
  let first = number_at(row, index, u.items, u.bits);
  let last = first.word + (first.shift + u.bits - 1u) / 32u;
#end
  let bits = bits_across(section_get(first.word), section_get(last), first.shift);
  return extractBits(bits, 0u, u.bits);
}

fn run(workgroup: u32, thread: u32) {
  let at = (workgroup * THREADS + thread) * LANES;
  if (at >= u.count) { return; }
  let which = at / u.numbers;
  let given = checked_index(rows_get(which), u.all_rows, u.all_rows);
  var numbers = y_Vector();
  if (given < u.all_rows) {
    let row = stored_row(given / u.rows_in_expert, given % u.rows_in_expert);
#for i LANES
    numbers[$i] = number_of(row, at - which * u.numbers + $i);
#end
  }
  y_store(at, numbers);
}
