// The entry point of every shader. It calls the kernel's `run`. Workgroups are numbered through a
// grid of two dimensions, since one dimension holds only 65,535.

@group(0) @binding(0) var<uniform> u: Uniforms;

@compute @workgroup_size(THREADS) fn main(@builtin(workgroup_id) id: vec3<u32>,
                                          @builtin(local_invocation_index) thread: u32) {
  let workgroup = u.first_workgroup + id.y * u.grid_width + id.x;
  if (workgroup < u.end_workgroup) { run(workgroup, thread); }
}
