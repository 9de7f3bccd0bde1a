// The parts of the online softmax that both attention kernels have.

fn is_absent(x: vec4<f32>) -> vec4<bool> { return bitcast<vec4<u32>>(x) == vec4(SIGN | INFINITE); }

// exp(x - reference), which is 0 if both are -infinity. Only its absolute error matters.
fn exp_below(x: vec4<f32>, reference: vec4<f32>) -> vec4<f32> {
  let gap = (x - select(reference, vec4(0.0), is_absent(reference))) * (1.0 / LN2);
  let is_number = (bitcast<vec4<u32>>(gap) & vec4(~SIGN)) <= vec4(INFINITE);
  return select(gap, select(exp2(gap), vec4(0.0), gap < vec4(-126.0)), is_number);
}

fn sinks_of(pairs: vec4<u32>) -> vec4<f32> {
  let heads = sequence.head * u.gqa_ratio + pairs % u.gqa_ratio;
  return vec4(sinks_get(heads.x), sinks_get(heads.y), sinks_get(heads.z), sinks_get(heads.w));
}

// What turns a row's weighted values into its result, which is 0 if it has no key.
fn result_factor(row_sum: f32) -> f32 {
#if IS_PAGED
  let value_scale = float_of(u.value_scale) * v_scale();
#else
  let value_scale = 1.0;
#end
  return select(value_scale / row_sum, 0.0, magnitude(row_sum) == 0u);
}

fn store_statistics(at: u32, row_max: f32, row_sum: f32) {
  statistics_set(at, row_max);
  statistics_set(at + 1u, select(row_sum, 1.0, magnitude(row_sum) == 0u));
}
