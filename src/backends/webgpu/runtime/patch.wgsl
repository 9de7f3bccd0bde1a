// Writes some bytes of a word, which a copy from the host cannot.

fn run(workgroup: u32, thread: u32) {
  if (thread == 0u) { y_set(0u, (y_get(0u) & ~u.mask) | u.bytes); }
}
