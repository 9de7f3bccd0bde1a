#pragma once

#include "backends/webgpu/runtime/backend.hpp"

namespace plait::detail::webgpu {

/// An array as a kernel uses it.
struct ShaderOperand {
  /// How many words the shader moves at once, or 0 if it needs atomics.
  int words() const;

  Name name;
  DType dtype;
  Access access;
  bool is_written;
  bool is_atomic;
  const Buffer* buffer;
  /// In bytes: where its first element is, and where all of them begin and end.
  std::int64_t origin;
  std::int64_t begin;
  std::int64_t end;
  std::int64_t step;
};
using ShaderOperands = SmallVector<ShaderOperand, 8>;

/// Fits a kernel's operands to the limits of bindings.
///
/// - The operands in a buffer that is written share a binding, since no other may read it.
/// - What is too long for one binding is shown through several windows.
/// - If there are too many, the shortest are copied side by side into one buffer, and back.
class Bindings {
 public:
  Bindings(WebGpuBackend& backend, const ShaderOperands& operands, const char* function);

  void describe_bindings(Shader& shader) const;
  /// Declares so many of the operands, and adds their uniforms.
  void describe_operands(Shader& shader, Words& uniforms, std::size_t first,
                         std::size_t count) const;
  Windows windows() const;
  /// Copies joined operands that were written back to their own buffers. Call it after the kernel.
  void copy_back() const;

 private:
  struct Binding {
    const Buffer* buffer;
    std::int64_t begin;
    std::int64_t end;
    int words;
    bool is_written;
  };
  /// An operand's binding, and the byte offset of its first element in that binding's buffer.
  struct OperandLocation {
    std::size_t binding;
    std::int64_t origin;
  };
  struct Copy {
    Array original;
    Array copy;
  };

  OperandLocation locate(const ShaderOperand& operand, const ShaderOperands& all);
  /// The length of the binding's windows.
  std::int64_t window_bytes(const Binding& binding) const;
  int window_count(const Binding& binding) const;
  bool fits(int more_windows = 0) const;
  void join_shortest();

  WebGpuBackend& backend_;
  const ShaderOperands& operands_;
  const char* function_;
  SmallVector<Binding, 8> bindings_;
  SmallVector<OperandLocation, 8> locations_;
  Array joined_;
  std::vector<Copy> written_copies_;
};

}  // namespace plait::detail::webgpu
