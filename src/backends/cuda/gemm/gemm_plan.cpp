#include "backends/cuda/gemm/gemm_plan.hpp"

#include <algorithm>
#include <bit>

#include "backends/cuda/mma/tensor_map.hpp"

namespace plait::detail::cuda {
namespace {

/// For aligning the tiles, and for barriers.
constexpr int spare_bytes = 1024 + 512;
constexpr std::int64_t cached_bytes = 12 << 20;
constexpr int box_bytes = 64 * 128;
/// For the operands of an epilogue that are read early.
constexpr int spare_registers = 48;
/// With no more rows than this, reading b bounds a product.
constexpr std::int64_t few_rows = 64;

struct Candidate {
  GemmPlan plan;
  /// The share of the tensor cores' rate that it reaches.
  double rate;
};

class Planner {
 public:
  Planner(const CudaBackend& backend, const Product& product)
      : backend_(backend),
        product_(product),
        element_(product.a.dtype),
        is_sparse_(product.metadata != nullptr),
        has_wgmma_(backend.is_hopper() && element_.itemsize() <= 2),
        // Groups vary, so they are taken to be somewhat larger than their mean.
        rows_(product.grouping == Product::by_rows
                  ? std::min(product.rows(), 5 * product.rows() / (4 * product.batches()) + 8)
                  : product.rows()),
        swaps_(is_sparse_ || (rows_ <= few_rows && product.grouping != Product::by_terms)),
        lines_(swaps_ ? std::array{product.columns(), rows_}
                      : std::array{rows_, product.columns()}) {}

  GemmPlan choose() const {
    if (swaps_ && rows_ <= few_rows) return streaming();
    GemmPlan best = completed({.columns = element_ == float64 ? 32 : 64, .residents = 2});
    double least = time(best, 0.36);
    for (const auto& [shape, rate] : candidates()) {
      const GemmPlan plan = completed(shape);
      if (const double own = time(plan, rate); plan.stages >= 3 && own < least)
        best = plan, least = own;
    }
    return best;
  }

 private:
  SmallVector<Candidate, 4> candidates() const {
    const Candidate small{{.columns = 128, .residents = 2}, 0.56};
    const Candidate square{{.teams = 2, .columns = 128}, 0.77};
    if (element_ == float64) return {{{.teams = 2}, 1}};
    if (element_ == float32) return {{{.teams = 2, .blocks = 2}, 1}, {{.teams = 2}, 0.8}};
    if (!has_wgmma_) return {square, small};
    const int cluster = product_.grouping == Product::by_rows ? 1 : 2;
    const Candidate tall{
        {.teams = 2, .blocks = 2, .columns = 128, .cluster = cluster, .shared_side = 0}, 1};
    if (product_.promotes && is_sparse_) return {tall, square, small};
    const Candidate in_parts{{.teams = 2, .columns = 256, .parts = 2, .cluster = cluster}, 1.01};
    if (product_.promotes) return {in_parts, tall, square, small};
    // Shared memory bounds sparse products, and the largest tile asks the least of it.
    const Candidate largest{
        {.teams = 2, .blocks = 2, .columns = 192, .cluster = cluster, .halves = true}, 1.1};
    if (is_sparse_) return {largest, tall, square, small};
    const Candidate wide{{.teams = 2, .columns = 256, .cluster = cluster}, 1};
    // Taking turns reads a third more, which lines that straddle sectors of memory cannot afford.
    if (straddles_sectors(product_.a) || straddles_sectors(product_.b))
      return {wide, square, small};
    return {
        wide,
        {{.teams = 2, .blocks = 2, .columns = 128, .take_turns = true, .cluster = cluster}, 0.84},
        square,
        small};
  }

  static bool straddles_sectors(const Array& x) {
    return std::max(x.strides[1], x.strides[2]) * x.dtype.itemsize() % 32 != 0;
  }

  /// Narrow tiles, enough of them at once to keep memory busy.
  GemmPlan streaming() const {
    GemmPlan plan{.columns = static_cast<int>(
                      std::bit_ceil<std::uint64_t>(std::max<std::int64_t>(rows_, 16)))};
    if (clusters(plan) > backend_.multiprocessors()) plan.residents = 2;
    if (completed(plan).stages < 3) plan.residents = 1;
    return completed(plan);
  }

  /// The tiles, counting those of a cluster as one.
  std::int64_t clusters(const GemmPlan& plan) const {
    const std::array spans = plan.spans();
    return product_.batches() * ceil_div(lines_[0], spans[0]) * ceil_div(lines_[1], spans[1]);
  }

  static bool suits_engine(const Array& x) {
    return is_in_chunks(x) && x.strides[1] > 0 && x.strides[0] >= 0;
  }

  /// Has the copy engine store the results if it can, and read an input too if there is `room`.
  void plan_boxes(GemmPlan& plan, int room) const {
    const auto inputs = product_.epilogue.inputs();
    const auto outputs = product_.epilogue.outputs();
    const int size = outputs[0].dtype.itemsize();
    const auto is_like_result = [&](const Array& x) {
      return x.dtype.itemsize() == size && suits_engine(x);
    };
    if (!has_wgmma_ || product_.grouping == Product::by_rows || plan.columns < 64 ||
        lines_[1] % 2 != 0 || (size != 2 && (size != 4 || swaps_)) || outputs.size() > 2 ||
        !std::ranges::all_of(outputs, is_like_result)) {
      return;
    }
    const int width = 128 / size;
    const int boxes = plan.blocks * plan.columns / width;
    const auto staged = std::ranges::find_if(inputs, is_like_result);
    if (staged != inputs.end() && size == 2 && outputs.size() == 1 &&
        plan.teams * boxes * box_bytes <= room)
      plan.staged = static_cast<int>(staged - inputs.begin()) + 1;
    int bytes = 4;
    for (auto input = inputs.begin(); input != inputs.end(); ++input) {
      if (input->strides[swaps_ ? 1 : 2] == 0 || (plan.staged != 0 && input == staged)) continue;
      bytes += width / (input->strides[swaps_ ? 2 : 1] == 0 ? 4 : 2) * input->dtype.itemsize();
    }
    // A long program needs the registers, and leaves time for reading.
    const bool is_long = product_.epilogue.map->program->instructions.size() > 16;
    plan.ahead = std::min({4 * spare_registers / bytes, boxes, is_long ? 2 : boxes});
    plan.buffers = plan.staged != 0 ? boxes : std::min<int>(boxes * outputs.size(), 2);
    if (plan.ahead == 0) plan.buffers = plan.staged = 0;
  }

  GemmPlan completed(GemmPlan plan) const {
    plan.swaps = swaps_;
    plan.has_wgmma = has_wgmma_;
    const auto [left, right] = plan.lines_in_tile();
    const int stage_bytes = (plan.halves ? 64 : 128) * (left + right * (is_sparse_ ? 2 : 1));
    // Each further block also takes 1 KB for the system.
    const int room = (backend_.shared_bytes() + 1024) / plan.residents - 1024 - spare_bytes;
    plan_boxes(plan, room - 3 * stage_bytes);
    const int piece_lines = std::min(plan.columns, 32);
    const int piece_sums = swaps_ ? piece_lines * (64 + 4) : 64 * (piece_lines + 4);
    const int finishing_bytes =
        plan.teams * (plan.buffers > 0 ? plan.buffers * box_bytes
                                       : piece_sums * compute_type(element_).itemsize());
    plan.stages = std::min((room - finishing_bytes) / stage_bytes, 16);
    plan.shared_bytes = plan.stages * stage_bytes + finishing_bytes + spare_bytes;
    // If L2 holds all of the right side, narrow bands write the result in order.
    const bool is_cached = lines_[1] * product_.terms() * element_.itemsize() <= cached_bytes;
    plan.band = static_cast<int>(ceil_div(is_cached ? 256 : 2048, plan.spans()[0]));
    const std::int64_t at_once = backend_.multiprocessors() * plan.residents / plan.cluster;
    plan.grid = std::min(at_once, clusters(plan)) * plan.cluster;
    return plan;
  }

  /// Of the busiest multiprocessor, in products of two numbers.
  double time(const GemmPlan& plan, double rate) const {
    const auto [left, right] = plan.lines_in_tile();
    const std::int64_t tiles = ceil_div(clusters(plan) * plan.cluster, backend_.multiprocessors());
    const std::int64_t terms =
        product_.terms() / (product_.grouping == Product::by_terms ? product_.batches() : 1);
    // Storing a result takes as long as this many terms, and each instruction a few more.
    const auto instructions =
        static_cast<double>(product_.epilogue.map->program->instructions.size());
    const double finishing = (70 + 24 * instructions) * (is_sparse_ ? 4 : 2) / element_.itemsize();
    const double multiplying = static_cast<double>(terms) / rate;
    const double hidden =
        plan.take_turns || plan.residents > 1 ? 0.55 * std::min(finishing, multiplying) : 0;
    return left * right *
           (static_cast<double>(tiles) * (multiplying + finishing - hidden) + hidden);
  }

  const CudaBackend& backend_;
  const Product& product_;
  DType element_;
  bool is_sparse_;
  bool has_wgmma_;
  /// Of one batch entry.
  std::int64_t rows_;
  bool swaps_;
  std::array<std::int64_t, 2> lines_;
};

}  // namespace

GemmPlan GemmPlan::choose(const CudaBackend& backend, const Product& product) {
  return Planner(backend, product).choose();
}

}  // namespace plait::detail::cuda
