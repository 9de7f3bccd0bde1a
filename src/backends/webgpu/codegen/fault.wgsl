// Reports the first index that is out of range. See `IndexFault` on the host.

// `name` is the address of what the error names.
fn report_fault(name: vec2<u32>, given: int64, size: u32) {
  if (fault_exchange(u.fault_offset, 1u) == 0u) {
    fault_set(1u, size);
    fault_set(2u, given.x);
    fault_set(3u, given.y);
    fault_set(4u, name.x);
    fault_set(5u, name.y);
  }
}

// An index as a position in an axis, or `size` if it is outside. `wrap` is added to a negative one.
fn checked_index(given: int64, size: u32, wrap: u32) -> u32 {
  let index = add_int64(given, int64(select(0u, wrap, is_negative(given)), 0u));
  if ((index.y == 0u) & (index.x < size)) { return index.x; }
  report_fault(vec2(u.function_low, u.function_high), given, size);
  return size;
}
