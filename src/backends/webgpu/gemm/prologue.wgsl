// A product of one row, in which each workgroup first computes that row. Stage 0 is
// `map_rows.wgsl`, and stage 1 the product.

// A gap after each 32 elements spreads the chunks of a packed product over the banks.
var<workgroup> computed_row: array<vec4<f32>, ROW_VECTORS>;
fn place_in_row(k: u32) -> u32 { return k / 4u + k / 32u; }
fn keep_in_row(k: u32, values: vec4<f32>) { computed_row[place_in_row(k)] = values; }
fn four_of_row(k: u32) -> vec4<f32> { return computed_row[place_in_row(k)]; }

fn run(workgroup: u32, thread: u32) {
  run_stage0(workgroup, thread);
  workgroupBarrier();
  run_stage1(workgroup, thread);
}
