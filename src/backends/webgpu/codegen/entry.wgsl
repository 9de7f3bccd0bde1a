// Every kernel defines `run`. Its groups are numbered through a grid of two dimensions, since one
// is too short.

@group(0) @binding(0) var<uniform> u: Uniforms;

@compute @workgroup_size(THREADS) fn main(@builtin(workgroup_id) id: vec3<u32>,
                                          @builtin(local_invocation_index) thread: u32) {
  let group = id.y * u.grid_width + id.x;
  if (group < u.groups) { run(group, thread); }
}
