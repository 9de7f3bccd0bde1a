#include "backends/webgpu/codegen/shader_launch.hpp"

#include <cmath>

namespace plait::detail::webgpu {
namespace {

Lanes four_lanes(std::int64_t step, bool is_aligned) {
  if (step == 0) return {Access::repeated, 0};
  return {step == 1 && is_aligned ? Access::packed : Access::strided, step};
}

bool keeps_alignment(const Loop& loop, int axes, std::size_t operand) {
  for (int axis = 0; axis < axes; ++axis) {
    if (loop.stride(axis, operand) % 4 != 0) return false;
  }
  return true;
}

}  // namespace

int row_group_size_for(std::int64_t steps, std::int64_t results, bool along) {
  if (along) return threads_for(ceil_div(steps, 4));
  // Put enough results side by side to fill a sector of memory, and more if that still leaves
  // enough workgroups.
  const int side_by_side = std::max(threads_for(results, 8), threads_for(results / 512));
  return threads_for(ceil_div(steps, 4), workgroup_size / side_by_side);
}

Lanes Lanes::in(const Loop& loop, std::size_t operand, const Array& array, int count,
                const Loop* outer) {
  if (count == 1) return {Access::single, loop.inner_stride(operand)};
  return four_lanes(loop.inner_stride(operand),
                    array.offset % 4 == 0 && keeps_alignment(loop, loop.rank() - 1, operand) &&
                        (outer == nullptr || keeps_alignment(*outer, outer->rank(), operand)));
}

Lanes Lanes::along(const Array& array, int axis) {
  bool is_aligned = array.offset % 4 == 0 && array.shape[axis] % 4 == 0;
  for (int other = 0; other < array.rank(); ++other) {
    if (other != axis && array.shape[other] > 1 && array.strides[other] % 4 != 0)
      is_aligned = false;
  }
  return four_lanes(array.strides[axis], is_aligned);
}

std::uint32_t ShaderLaunch::as_word(std::int64_t value) const {
  if (std::abs(value) >> 32 != 0) {
    fail<ValueError>(function_, "the work needs a count of ", value,
                     ", and webgpu counts in 32 bits");
  }
  return static_cast<std::uint32_t>(value);
}

void ShaderLaunch::pass(Name name, std::int64_t value) {
  add_uniform(name);
  fields_.push_back(as_word(value));
}

void ShaderLaunch::pass_rows(Name name, const Dims& words) {
  pass(name, std::ssize(table_) / 4);
  for (const std::int64_t word : words) table_.push_back(as_word(word));
}

void ShaderLaunch::pass(Name name, const Loop& loop, bool is_nested) {
  add_loop(name, loop.operands(), is_nested);
  const std::size_t rows = loop.operands() / 4 + 1;
  fields_.push_back(table_.size() / 4);
  fields_.push_back(table_.size() / 4 + (loop.rank() - 1) * rows);
  for (int axis = loop.rank() - 1; axis >= 0; --axis) {
    const std::size_t end = table_.size() + 4 * rows;
    for (const std::int64_t stride : loop.strides(axis)) table_.push_back(as_word(stride));
    table_.push_back(as_word(loop.sizes()[axis]));
    table_.resize(end);
  }
}

void ShaderLaunch::pass(const ScalarBits& scalars) {
  for (std::size_t i = 0; i < scalars.size(); ++i) {
    pass({"scalar", i}, static_cast<std::uint32_t>(scalars[i]));
    pass({"scalar_high", i}, static_cast<std::uint32_t>(scalars[i] >> 32));
  }
}

void ShaderLaunch::pass_row_groups(int row_group_size, int spacing) {
  pass("row_group_size", row_group_size);
  pass("spacing", spacing);
  workgroup_bytes_ = sizeof(std::uint64_t) * 2 * workgroup_size;
}

void ShaderLaunch::define_scan(Combine combine, DType dtype, std::int64_t scratch) {
  define_accumulator(combine, dtype);
  define("SCRATCH", scratch);
}

void ShaderLaunch::pass_fault_record() {
  pass_fault_name("function", function_);
  write_atomically("fault", backend_.fault_record());
}

void ShaderLaunch::pass_fault_name(const char* name, const char* culprit) {
  const std::uint64_t address = reinterpret_cast<std::uintptr_t>(culprit);
  pass({name, "_low"}, static_cast<std::uint32_t>(address));
  pass({name, "_high"}, static_cast<std::uint32_t>(address >> 32));
}

void ShaderLaunch::bind(Name name, const Array& array, Lanes lanes, bool is_written) {
  backend_.require(array.dtype, function_);
  if (Merger* merger = Merger::current()) merger->keep(array);
  const std::int64_t size = array.dtype.itemsize();
  const auto [first, last] = array.extent();
  operands_.push_back({name, array.dtype, lanes.access, is_written, false,
                       static_cast<const Buffer*>(array.storage->memory()), array.offset * size,
                       first * size, (last + 1) * size, lanes.step});
}

void ShaderLaunch::write_atomically(Name name, const Array& array) {
  write(name, array);
  operands_.back().is_atomic = true;
}

void ShaderLaunch::start_with(const ShaderLaunch* row, std::int64_t width) {
  define("HAS_PROLOGUE", row != nullptr);
  prologue_ = row;
  prologue_width_ = width;
}

void ShaderLaunch::run(const char* file, std::int64_t workgroups, int threads) {
  if (prologue_ != nullptr) {
    ShaderLaunch row = *prologue_;
    ShaderLaunch both(backend_, function_);
    both.define("ROW_VECTORS", prologue_width_ / 4 + prologue_width_ / 32);
    const std::array stages{Stage{&row, "map_rows", workgroups}, Stage{this, file, workgroups}};
    return both.run_stages("prologue", stages, workgroups);
  }
  if (Merger* merger = Merger::current()) {
    if (threads == workgroup_size) return merger->add({*this, file}, workgroups);
    merger->flush();
  }
  const Grid grid = pass_grid(workgroups, threads);
  const Bindings bindings(backend_, operands_, function_);
  bindings.describe_bindings(*this);
  bindings.describe_operands(*this, fields_, 0, operands_.size());
  include(file);
  finish_uniforms();
  dispatch(bindings, grid);
}

void ShaderLaunch::run_stages(const char* file, std::span<const Stage> stages,
                              std::int64_t workgroups) {
  for (const Stage& stage : stages) {
    for (const ShaderOperand& operand : stage.shader->operands_) operands_.push_back(operand);
    steps_in_thread_ = std::max(steps_in_thread_, stage.shader->steps_in_thread_);
  }
  const Grid grid = pass_grid(workgroups, workgroup_size);
  const Bindings bindings(backend_, operands_, function_);
  bindings.describe_bindings(*this);
  include(file);
  finish_uniforms();
  std::size_t first_operand = 0;
  for (const Stage& stage : stages) {
    ShaderLaunch& own = *stage.shader;
    own.pass_grid(stage.workgroups, workgroup_size);
    bindings.describe_operands(own, own.fields_, first_operand, own.operands_.size());
    first_operand += own.operands_.size();
    own.include(stage.file);
    // An array cannot be empty.
    if (own.table_.empty()) own.table_.resize(4);
    add_stage(own, std::ssize(own.table_) / 4);
    own.finish_uniforms();
    for (const std::uint32_t word : own.fields_) fields_.push_back(word);
  }
  dispatch(bindings, grid);
}

ShaderLaunch::Grid ShaderLaunch::pass_grid(std::int64_t workgroups, int threads) {
  const Grid grid{workgroups, threads, fields_.size()};
  pass("first_workgroup", 0);
  pass("end_workgroup", workgroups);
  pass("grid_width", 0);
  pass("zero", 0);
  define("THREADS", threads);
  define("IS_CPU", backend_.adapter().is_cpu());
  return grid;
}

void ShaderLaunch::finish_uniforms() {
  fields_.resize(round_up(std::ssize(fields_), 4));
  for (const std::uint32_t word : table_) fields_.push_back(word);
}

void ShaderLaunch::dispatch(const Bindings& bindings, Grid grid) {
  if (4 * fields_.size() >= uniform_bytes) {
    fail<ValueError>(function_, operands_.size(), " operands are too many for one WebGPU shader");
  }
  const Windows windows = bindings.windows();
  Dispatch dispatch{backend_.queue().pipeline_of(*this, windows, function_), windows, fields_};
  const Adapter& adapter = backend_.adapter();
  const auto [workgroups, threads, range] = grid;
  const double steps = steps_in_thread_ * threads;
  const auto slices = std::ceil(static_cast<double>(workgroups) * steps / adapter.slice.steps);
  const std::int64_t in_slice = std::max(ceil_div(workgroups, static_cast<std::int64_t>(slices)),
                                         adapter.slice.least_workgroups);
  for (std::int64_t first = 0; first < workgroups; first += in_slice) {
    const std::int64_t count = std::min(in_slice, workgroups - first);
    const std::int64_t height = ceil_div(count, adapter.limits.maxComputeWorkgroupsPerDimension);
    dispatch.grid = {as_word(ceil_div(count, height)), as_word(height)};
    dispatch.uniforms[range] = first;
    dispatch.uniforms[range + 1] = first + count;
    dispatch.uniforms[range + 2] = dispatch.grid[0];
    dispatch.steps = static_cast<double>(count) * steps;
    backend_.run(dispatch, function_);
  }
  bindings.copy_back();
}

}  // namespace plait::detail::webgpu
