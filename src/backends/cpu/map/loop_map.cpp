// Loop maps: the bytecode of one step runs again and again on registers that stay in place. Many
// examples take a lane each. One example alone runs scalar arithmetic, with no call for each.

#include "primitives/loop_map.hpp"

#include "backends/cpu/map/bytecode.hpp"
#include "backends/cpu/runtime/backend.hpp"
#include "backends/cpu/runtime/scratch.hpp"
#include "backends/cpu/simd/strided.hpp"
#include "platform/thread_pool.hpp"

namespace plait::detail::cpu {
namespace {

/// With this many lanes the registers of a typical step stay in L1.
constexpr std::int64_t most_example_lanes = 64;
constexpr std::int64_t widest_value = 8;

template <class T>
T value_at(const std::byte* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

/// Bytecode for one example, with no peephole optimization to hide its arithmetic.
struct ScalarBytecode : Bytecode {
  enum class Kind : std::uint8_t {
    add32,
    subtract32,
    multiply32,
    divide32,
    negative32,
    add64,
    subtract64,
    multiply64,
    divide64,
    negative64,
    call,
  };
  /// The result and the operands are byte offsets among the registers.
  struct ScalarCall {
    Kind kind;
    int result;
    std::array<int, 3> operands;
    TileKernel kernel;
  };

  explicit ScalarBytecode(const Program& program)
      : Bytecode(program, OutputUse::consumed, /*optimizes=*/false) {
    std::vector<TileKernel> kernels;
    for (const DType dtype : {float32, float64}) {
      for (const Op op : {Op::add, Op::subtract, Op::multiply, Op::divide, Op::negative})
        kernels.push_back(find_kernel(op, dtype, dtype));
    }
    const auto offset = [&](int value) { return registers[value] * int{widest_value}; };
    for (const Call& call : calls) {
      scalar_calls.push_back(
          {static_cast<Kind>(std::ranges::find(kernels, call.kernel) - kernels.begin()),
           offset(call.result),
           {offset(call.operands[0]), offset(call.operands[1]), offset(call.operands[2])},
           call.kernel});
    }
  }

  void run(std::byte* file) const {
    for (const ScalarCall& call : scalar_calls) {
      const std::byte* a = file + call.operands[0];
      const std::byte* b = file + call.operands[1];
      const auto set = [&](auto value) { std::memcpy(file + call.result, &value, sizeof value); };
      // clang-format off
      switch (call.kind) {
        case Kind::add32:      set(value_at<float>(a) + value_at<float>(b));   break;
        case Kind::subtract32: set(value_at<float>(a) - value_at<float>(b));   break;
        case Kind::multiply32: set(value_at<float>(a) * value_at<float>(b));   break;
        case Kind::divide32:   set(value_at<float>(a) / value_at<float>(b));   break;
        case Kind::negative32: set(-value_at<float>(a));                       break;
        case Kind::add64:      set(value_at<double>(a) + value_at<double>(b)); break;
        case Kind::subtract64: set(value_at<double>(a) - value_at<double>(b)); break;
        case Kind::multiply64: set(value_at<double>(a) * value_at<double>(b)); break;
        case Kind::divide64:   set(value_at<double>(a) / value_at<double>(b)); break;
        case Kind::negative64: set(-value_at<double>(a));                      break;
        case Kind::call:       call.kernel(file + call.result, a, b, file + call.operands[2], 1);
      }
      // clang-format on
    }
  }

  std::vector<ScalarCall> scalar_calls;
};

/// Runs all the steps of some neighbouring examples.
class ExampleLanes {
 public:
  ExampleLanes(const LoopMap& loop_map, Arrays inputs, Arrays outputs, std::int64_t first,
               std::int64_t lanes)
      : loop_map_(loop_map),
        inputs_(inputs),
        outputs_(outputs),
        first_(first),
        lanes_(lanes),
        scalar_(lanes == 1 ? &loop_map.step.program->attachment<ScalarBytecode>() : nullptr),
        bytecode_(scalar_ != nullptr
                      ? static_cast<const Bytecode&>(*scalar_)
                      : loop_map.step.program->attachment<BytecodeFor<OutputUse::consumed>>()),
        pitch_(lanes == 1 ? widest_value : round_up(lanes * widest_value, cache_line)),
        // Further registers hold conversions, and the carry on its way from outputs to inputs.
        file_(thread_scratch((bytecode_.register_count + 1 + bytecode_.loads.size()) * pitch_)) {}

  void run() const {
    for (const auto& [value, size, is_scalar, immediate] : bytecode_.uniforms) {
      const std::uint64_t bits = is_scalar ? loop_map_.step.scalars[immediate] : immediate;
      copy_strided(register_of(value), size, reinterpret_cast<const std::byte*>(&bits), 0, lanes_,
                   size);
    }
    run_calls(bytecode_.uniform_calls);
    std::vector<Bytecode::Access> slices;
    std::vector<std::pair<std::byte*, const std::byte*>> feedback;
    for (const Bytecode::Access& access : bytecode_.loads) {
      load(access, 0);
      if (access.operand < loop_map_.carried) {
        feedback.emplace_back(register_of(access.value), register_of(store_for(access).value));
      } else if (access.operand < loop_map_.carried + loop_map_.sliced) {
        slices.push_back(access);
      }
    }
    const auto stacked =
        std::ranges::find(bytecode_.stores, loop_map_.carried, &Bytecode::Access::operand);

    for (std::int64_t step = 0;;) {
      scalar_ != nullptr ? scalar_->run(file_) : run_calls(bytecode_.calls);
      for (const Bytecode::Access& access : std::span(stacked, bytecode_.stores.end()))
        store(access, step);
      if (++step == loop_map_.steps() || has_ended()) break;
      // In two rounds, since an output may be another carried input.
      for (std::size_t i = 0; i < feedback.size(); ++i) move(spare(i + 1), feedback[i].second);
      for (std::size_t i = 0; i < feedback.size(); ++i) move(feedback[i].first, spare(i + 1));
      for (const Bytecode::Access& access : slices) load(access, step);
    }
    for (const Bytecode::Access& access : std::span(bytecode_.stores.begin(), stacked))
      store(access, 0);
  }

 private:
  std::byte* register_of(int value) const { return file_ + bytecode_.registers[value] * pitch_; }
  std::byte* spare(std::size_t i) const { return file_ + (bytecode_.register_count + i) * pitch_; }

  void move(std::byte* to, const std::byte* from) const {
    lanes_ == 1 ? std::memcpy(to, from, widest_value) : std::memcpy(to, from, pitch_);
  }

  const Bytecode::Access& store_for(const Bytecode::Access& load) const {
    return *std::ranges::find_if(bytecode_.stores, [&](const Bytecode::Access& store) {
      return store.operand == load.operand && store.offset == load.offset;
    });
  }

  bool has_ended() const {
    if (!loop_map_.ends_early) return false;
    const std::byte* flags = register_of(bytecode_.stores[0].value);
    return std::all_of(flags, flags + lanes_ * sizeof(std::uint32_t),
                       [](std::byte part) { return part == std::byte{0}; });
  }

  void run_calls(const std::vector<Bytecode::Call>& calls) const {
    for (const Bytecode::Call& call : calls)
      call.run([&](int value) { return register_of(value); }, lanes_);
  }

  std::byte* address(const Array& array, const Bytecode::Access& access, std::int64_t step) const {
    return static_cast<std::byte*>(array.storage->memory()) + access.offset +
           (array.offset + first_ * array.strides[0] + step * array.strides[1]) *
               access.element_size;
  }

  void load(const Bytecode::Access& access, std::int64_t step) const {
    const Array& array = *inputs_[access.operand];
    std::byte* tile = register_of(access.value);
    copy_strided(access.convert != nullptr ? spare(0) : tile, access.size,
                 address(array, access, step), array.strides[0] * access.element_size, lanes_,
                 access.size);
    if (access.convert != nullptr) access.convert(tile, spare(0), nullptr, nullptr, lanes_);
  }

  void store(const Bytecode::Access& access, std::int64_t step) const {
    const Array& array = *outputs_[access.operand];
    const std::byte* tile = register_of(access.value);
    if (access.convert != nullptr) access.convert(spare(0), tile, nullptr, nullptr, lanes_);
    copy_strided(address(array, access, step), array.strides[0] * access.element_size,
                 access.convert != nullptr ? spare(0) : tile, access.size, lanes_, access.size);
  }

  const LoopMap& loop_map_;
  Arrays inputs_;
  Arrays outputs_;
  std::int64_t first_;
  std::int64_t lanes_;
  /// Null for several lanes.
  const ScalarBytecode* scalar_;
  const Bytecode& bytecode_;
  /// The bytes of a register.
  std::int64_t pitch_;
  std::byte* file_;
};

}  // namespace

std::int64_t CpuBackend::most_steps(const Program& program, std::int64_t examples) const {
  return 1 + (std::int64_t{1} << 24) / (std::ssize(program.instructions) * ceil_div(examples, 16));
}

void CpuBackend::map_loop(const LoopMap& loop_map, Arrays inputs, Arrays outputs) {
  parallel_tasks(ceil_div(loop_map.examples(), most_example_lanes), [&](std::int64_t task) {
    const std::int64_t first = task * most_example_lanes;
    const std::int64_t lanes = std::min(most_example_lanes, loop_map.examples() - first);
    ExampleLanes(loop_map, inputs, outputs, first, lanes).run();
  });
}

}  // namespace plait::detail::cpu
