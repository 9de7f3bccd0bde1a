// Launches gathers and scatters.

#include "primitives/indexing.hpp"

#include "backends/webgpu/codegen/shader_launch.hpp"

namespace plait::detail::webgpu {
namespace {

/// The launches of `select.wgsl` for one selection.
class Selector {
 public:
  Selector(WebGpuBackend& backend, const Selection& selection, Array picked, Array dense,
           Arrays indices, const char* function)
      : backend_(backend),
        picked_(std::move(picked)),
        dense_(std::move(dense)),
        indices_(indices),
        function_(function),
        axes_(selection.indexed_axes(picked_)),
        loop_(selection.loop(picked_, dense_, indices)) {}

  void gather() const {
    const int lanes = moves_vectors() ? 4 : 1;
    ShaderLaunch kernel = stage("GATHER", lanes);
    kernel.read("picked", picked_, Lanes::in(loop_, Selection::picked, picked_, lanes));
    kernel.write("dense", dense_, Lanes::in(loop_, Selection::dense, dense_, lanes));
    run(kernel, lanes);
  }

  void store() const {
    const int size = picked_.dtype.itemsize();
    if (size == 8) return through_chains(std::nullopt);
    const int lanes = moves_vectors() ? 4 : 1;
    ShaderLaunch kernel = stage(size * lanes < 4 ? "STORE_NARROW" : "STORE", lanes);
    kernel.write("picked", picked_, Lanes::in(loop_, Selection::picked, picked_, lanes));
    kernel.read("dense", dense_, Lanes::in(loop_, Selection::dense, dense_, lanes));
    run(kernel, lanes);
  }

  void combine(Combine how) const {
    const bool is_wide = picked_.dtype.itemsize() == 8;
    if (is_wide && how != Combine::add) return through_chains(how);
    ShaderLaunch kernel = stage(is_wide ? "ADD_WIDE" : "COMBINE");
    kernel.define_accumulator(how, picked_.dtype);
    kernel.write_atomically("picked", picked_);
    kernel.read("dense", dense_);
    run(kernel);
  }

 private:
  struct Positions {
    std::int64_t begin, end;
  };

  /// Whether the indices are constant along the innermost axis, and it can move four elements at a
  /// time.
  bool moves_vectors() const {
    for (std::size_t i = Selection::first_index; i < loop_.operands(); ++i) {
      if (loop_.inner_stride(i) != 0) return false;
    }
    return repays_vectors(loop_.count()) && loop_.inner_size() % 4 == 0 &&
           Lanes::in(loop_, Selection::picked, picked_, 4).is_packed() &&
           std::ranges::all_of(axes_, [](const auto& axis) { return axis.stride % 4 == 0; });
  }

  void through_chains(std::optional<Combine> how) const {
    // The heads of the chains are laid out like the target, so an element's offset finds its head.
    const auto [first, last] = picked_.extent();
    Array heads = Array::allocate(backend_, {last - first + 1}, uint32, function_);
    heads = heads.with_layout({picked_.shape, picked_.strides, picked_.offset - first});
    const Array links = Array::allocate(backend_, {loop_.count()}, uint32, function_);
    // To combine, one thread walks a whole chain, which slices of workgroups would not shorten. So
    // the positions are taken a part at a time, and the walk ends before a desktop's watchdog.
    constexpr std::int64_t longest_chain = 1 << 18;
    const std::int64_t count = loop_.count();
    const std::int64_t part = how ? longest_chain : count;
    for (std::int64_t begin = 0; begin < count; begin += part)
      link_and_follow(how, heads, links, {begin, std::min(count, begin + part)});
  }

  void link_and_follow(std::optional<Combine> how, const Array& heads, const Array& links,
                       Positions positions) const {
    for (const char* name : {"CLEAR_CHAINS", "LINK_CHAINS"}) {
      ShaderLaunch kernel = stage(name);
      kernel.write_atomically("heads", heads);
      kernel.write("links", links);
      run(kernel, positions);
    }
    ShaderLaunch kernel = stage("FOLLOW_CHAINS");
    kernel.define("COMBINES", how.has_value());
    if (how) kernel.define_accumulator(*how, picked_.dtype);
    kernel.read("heads", heads);
    kernel.read("links", links);
    kernel.write("picked", picked_);
    kernel.read("dense", dense_);
    run(kernel, positions);
  }

  ShaderLaunch stage(const char* name, int lanes = 1) const {
    ShaderLaunch kernel(backend_, function_);
    kernel.choose("STAGE", name);
    kernel.define("INDICES", std::ssize(indices_));
    kernel.pass("steps", in_vectors(loop_, lanes));
    kernel.pass_fault_record();
    for (std::size_t k = 0; k < indices_.size(); ++k) {
      kernel.pass({"size", k}, axes_[k].size);
      kernel.pass({"stride", k}, axes_[k].stride);
      kernel.pass({"wrap", k}, axes_[k].wrap);
      kernel.read({"indices", k}, *indices_[k]);
    }
    return kernel;
  }

  void run(ShaderLaunch& kernel, int lanes = 1) const { run(kernel, {0, loop_.count() / lanes}); }

  static void run(ShaderLaunch& kernel, Positions positions) {
    kernel.pass("begin", positions.begin);
    kernel.pass("end", positions.end);
    kernel.run("select", ceil_div(positions.end - positions.begin, workgroup_size));
  }

  WebGpuBackend& backend_;
  Array picked_;
  Array dense_;
  Arrays indices_;
  const char* function_;
  Selection::IndexedAxes axes_;
  Loop loop_;
};

}  // namespace

void WebGpuBackend::gather(const Gather& gather, const Array& source, Arrays indices,
                           const Array& output) {
  const char* function = gather.function();
  Selector(*this, gather.selection, as_bits(source, function), as_bits(output, function), indices,
           function)
      .gather();
}

void WebGpuBackend::scatter(const Scatter& scatter, const Array& values, Arrays indices,
                            const Array& target) {
  const char* function = scatter.function();
  if (scatter.combine) {
    Selector(*this, scatter.selection, target, values, indices, function).combine(*scatter.combine);
  } else {
    Selector(*this, scatter.selection, as_bits(target, function), as_bits(values, function),
             indices, function)
        .store();
  }
}

}  // namespace plait::detail::webgpu
