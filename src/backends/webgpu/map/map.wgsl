// Runs a program at `u.count` steps of a loop, from `u.first` on.

#include program

fn run(group: u32, thread: u32) {
  let position = group * THREADS + thread;
  if (position < u.count) { run_program(steps_offsets(u.first + position)); }
}
