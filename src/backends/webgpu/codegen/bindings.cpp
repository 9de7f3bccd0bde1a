#include "backends/webgpu/codegen/bindings.hpp"

#include <bit>

namespace plait::detail::webgpu {
namespace {

/// No adapter needs a binding's offset to be more aligned than this.
constexpr std::int64_t alignment = 256;

}  // namespace

int ShaderOperand::words() const {
  const int bytes = dtype.itemsize() * (access == Access::packed ? 4 : 1);
  if (is_atomic || (is_written && bytes < 4)) return 0;
  return std::clamp(bytes / 4, 1, 4);
}

Bindings::Bindings(WebGpuBackend& backend, const ShaderOperands& operands, const char* function)
    : backend_(backend), operands_(operands), function_(function) {
  for (const ShaderOperand& operand : operands) locations_.push_back(locate(operand, operands));
  if (!fits()) join_shortest();
  for (Binding& binding : bindings_) {
    // A buffer that fits is bound whole, so that all its views share one bind group.
    if (binding.buffer->bytes > backend.adapter().limits.maxStorageBufferBindingSize) continue;
    binding.begin = 0;
    binding.end = static_cast<std::int64_t>(binding.buffer->bytes);
  }
}

Bindings::OperandLocation Bindings::locate(const ShaderOperand& operand,
                                           const ShaderOperands& all) {
  const bool is_written = std::ranges::any_of(all, [&](const ShaderOperand& other) {
    return other.buffer == operand.buffer && other.is_written;
  });
  const Binding own{operand.buffer, operand.begin / alignment * alignment,
                    round_up(operand.end, 16), operand.words(), is_written};
  Binding* shared =
      is_written ? std::ranges::find(bindings_, operand.buffer, &Binding::buffer) : bindings_.end();
  const auto number = static_cast<std::size_t>(shared - bindings_.begin());
  if (shared == bindings_.end()) {
    bindings_.push_back(own);
  } else {
    *shared = {own.buffer, std::min(shared->begin, own.begin), std::max(shared->end, own.end),
               std::min(shared->words, own.words), true};
  }
  return {number, operand.origin};
}

std::int64_t Bindings::window_bytes(const Binding& binding) const {
  const std::uint64_t most = backend_.adapter().limits.maxStorageBufferBindingSize;
  const std::uint64_t bytes = binding.end - binding.begin;
  return static_cast<std::int64_t>(bytes <= most ? bytes : std::bit_floor(most));
}

int Bindings::window_count(const Binding& binding) const {
  return static_cast<int>(ceil_div(binding.end - binding.begin, window_bytes(binding)));
}

bool Bindings::fits(int more_windows) const {
  std::uint32_t count = more_windows;
  for (const Binding& binding : bindings_) count += window_count(binding);
  return count <= backend_.adapter().limits.maxStorageBuffersPerShaderStage;
}

void Bindings::join_shortest() {
  // The joined binding has no number until the rest are known.
  constexpr auto unnumbered = std::size_t(-1);
  Binding joined{nullptr, 0, 0, 4, false};
  std::vector<Binding> moved;
  do {
    if (bindings_.empty()) fail<ValueError>(function_, "the operands need too many bindings");
    const Binding* shortest =
        std::ranges::min_element(bindings_, {}, [](const Binding& b) { return b.end - b.begin; });
    const auto number = static_cast<std::size_t>(shortest - bindings_.begin());
    for (OperandLocation& location : locations_) {
      if (location.binding == number) {
        location = {unnumbered, location.origin - shortest->begin + joined.end};
      } else if (location.binding > number && location.binding != unnumbered) {
        --location.binding;
      }
    }
    joined = {nullptr, 0, joined.end + shortest->end - shortest->begin,
              std::min(joined.words, shortest->words), joined.is_written || shortest->is_written};
    joined.end = round_up(joined.end, alignment);
    moved.push_back(*shortest);
    bindings_.erase(shortest);
  } while (!fits(window_count(joined)));

  joined_ = Array::allocate(backend_, {joined.end / 4}, uint32, function_);
  joined.buffer = static_cast<const Buffer*>(joined_.storage->memory());
  std::int64_t offset = 0;
  for (const Binding& binding : moved) {
    const std::int64_t bytes = binding.end - binding.begin;
    const Copy pair{backend_.words_of(*binding.buffer, binding.begin, bytes),
                    backend_.words_of(*joined.buffer, offset, bytes)};
    backend_.copy(pair.original, pair.copy, function_);
    if (binding.is_written) written_copies_.push_back(pair);
    offset += round_up(bytes, alignment);
  }
  for (OperandLocation& location : locations_)
    location.binding = std::min(location.binding, bindings_.size());
  bindings_.push_back(joined);
}

void Bindings::describe_bindings(Shader& shader) const {
  for (const Binding& binding : bindings_) {
    const int windows = window_count(binding);
    shader.add_binding(binding.words, windows, windows > 1 ? window_bytes(binding) : 16,
                       binding.is_written);
  }
}

void Bindings::describe_operands(Shader& shader, Words& uniforms, std::size_t first,
                                 std::size_t count) const {
  for (std::size_t i = first; i < first + count; ++i) {
    const ShaderOperand& operand = operands_[i];
    const auto [binding, origin] = locations_[i];
    shader.add_operand(operand.name, operand.dtype, operand.access, static_cast<int>(binding));
    uniforms.push_back((origin - bindings_[binding].begin) / operand.dtype.itemsize());
    uniforms.push_back(operand.step);
  }
}

Windows Bindings::windows() const {
  Windows windows;
  for (const Binding& binding : bindings_) {
    const std::size_t step = window_bytes(binding);
    const std::size_t end = binding.end;
    for (std::size_t at = binding.begin; at < end; at += step) {
      windows.push_back({binding.buffer, at, std::min(step, end - at), binding.is_written});
    }
  }
  return windows;
}

void Bindings::copy_back() const {
  for (const auto& [original, copy] : written_copies_) backend_.copy(copy, original, function_);
}

}  // namespace plait::detail::webgpu
