// The fused element-wise kernel. It runs a program at `u.count` steps of a loop, from `u.first` on.

#include program

fn run(workgroup: u32, thread: u32) {
  let position = workgroup * THREADS + thread;
  if (position < u.count) { run_program(steps_offsets(u.first + position)); }
}
