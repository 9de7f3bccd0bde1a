// Convolution as a GEMM. Where output channels fill the vectors, it is Dukhan's indirect GEMM,
// which reads the padded image in place. Otherwise im2col happens while b is packed, so windows go
// straight into the GEMM's panels. A group with few output channels, as in a depthwise convolution,
// uses direct convolution instead.
//
// With dot products of `bfloat16`, both operands hold two channels in each 32-bit *word*. The GEMMs
// then move words as they would floats, for half as many channels.

#include "primitives/convolution.hpp"

#include <algorithm>
#include <cstring>
#include <ranges>
#include <vector>

#include "backends/cpu/gemm/amx.hpp"
#include "backends/cpu/gemm/simd_matmul.hpp"
#include "backends/cpu/runtime/backend.hpp"
#include "backends/cpu/runtime/scratch.hpp"
#include "core/loop.hpp"
#include "platform/thread_pool.hpp"

namespace plait::detail::cpu {
namespace {

constexpr std::int64_t few_channels = 4;
/// With more taps, direct convolution pays only if the output's rows fill its vectors.
constexpr std::int64_t many_taps = 1024;
constexpr std::int64_t long_output_row = 32;
/// How far the kernels may read or write past the end of a buffer.
constexpr std::int64_t slack_bytes = 256;
constexpr std::int64_t least_task_work = 1 << 15;

using enum Convolution::Axis;

/// The height of blocks with which the threads end soonest. Each block gathers the windows again.
std::int64_t channels_in_block(std::int64_t channels, std::int64_t across, std::int64_t threads) {
  constexpr std::int64_t most_channels = 512;
  // Gathering takes as long as multiplying by this many channels.
  constexpr std::int64_t gathering = 16;
  const auto time_with = [&](std::int64_t down) {
    return ceil_div(down * across, threads) * (ceil_div(channels, down) + gathering);
  };
  const std::int64_t least = ceil_div(channels, most_channels);
  return ceil_div(channels,
                  std::ranges::min(std::views::iota(least, least + threads), {}, time_with));
}

/// A contiguous `bfloat16` weight as words. The last of an odd number of channels is paired with 0.
Array paired_channels(const Array& weight, const char* function) {
  const std::int64_t channels = weight.shape[channel], pairs = ceil_div(channels, 2);
  const std::int64_t taps = element_count(sublist(weight.shape, space));
  Shape shape = weight.shape;
  shape[channel] = pairs;
  Array words = Array::allocate(weight.runtime(), shape, uint32, function);
  const TileKernel interleave = interleave_kernel(2);
  const std::vector<std::uint16_t> zeros(channels % 2 * taps);
  const auto pair_filters = [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t filter = begin; filter < end; ++filter) {
      const auto* from = weight.data<std::uint16_t>() + filter * channels * taps;
      auto* to = words.data<std::uint32_t>() + filter * pairs * taps;
      if (taps == 1) {  // The pairs are already neighbours.
        to[pairs - 1] = 0;
        std::memcpy(to, from, 2 * channels);
        continue;
      }
      for (std::int64_t c = 0; c < channels; c += 2, from += 2 * taps, to += taps)
        interleave(to, from, c + 1 < channels ? from + taps : zeros.data(), nullptr, taps);
    }
  };
  parallel_ranges(element_count(sublist(shape, 0, channel)),
                  ceil_div(least_task_work, channels * taps), pair_filters);
  return words;
}

class Convolver {
 public:
  /// The weight is contiguous, and so is each row of x. It has the compute type, or holds words.
  Convolver(const Convolution& convolution, const Array& x, const Array& weight,
            const Array& output)
      : convolution_(convolution),
        x_(x),
        weight_(weight),
        output_(output),
        has_words_(weight.dtype == uint32),
        size_(weight.dtype.itemsize()),
        reach_(convolution.reach(weight)),
        kernels_(convolution_kernels(has_words_ ? bfloat16 : weight.dtype)),
        widen_(load_kernel(x.dtype)),
        narrow_(store_kernel(output.dtype)),
        image_(Layout::row_major({weight.shape[channel], reach_[0], reach_[1], reach_[2]})),
        pixels_(output.strides[channel]) {
    Loop taps(sublist(weight.shape, channel), 1);
    taps.stride(0, 0) = image_.strides[0];
    for (int i = 0; i < 3; ++i)
      taps.stride(1 + i, 0) = image_.strides[1 + i] * convolution.dilation[i];
    taps.for_each_run(0, taps.count(), {0}, [&](const Loop::Offsets& first, std::int64_t length) {
      for (std::int64_t i = 0; i < length; ++i)
        taps_.push_back(first[0] + i * taps.inner_stride(0));
    });
    list_rows();
  }

  /// Direct convolution. Each image of a group is padded in scratch memory that stays in the cache.
  void run_directly() const {
    if (output_.shape[batch] * output_.shape[group] < thread_count() &&
        pixels_ * std::ssize(taps_) > 8 * least_task_work)
      return run_directly_by_pixels();
    const std::int64_t channels = output_.shape[channel];
    const std::vector<Run> runs = runs_of(0, pixels_);
    const std::int64_t image_bytes = round_up(image_.count() * size_ + slack_bytes, 64);
    const std::int64_t grain = ceil_div(least_task_work, pixels_ * channels);
    parallel_ranges(output_.shape[batch] * output_.shape[group], grain,
                    [&](std::int64_t begin, std::int64_t end) {
                      std::byte* image =
                          thread_scratch(image_bytes + pixels_ * size_ + slack_bytes);
                      std::byte* accumulators = image + image_bytes;
                      std::memset(image, 0, image_bytes);
                      for (std::int64_t i = begin; i < end; ++i) {
                        const std::int64_t g = i % output_.shape[group];
                        copy_interior(i / output_.shape[group], g, image);
                        for (std::int64_t o = 0; o < channels; ++o) {
                          kernels_.convolve_runs(image, taps_, runs, convolution_.stride[2],
                                                 weights(g, o, 0), accumulators);
                          store((i * channels + o) * pixels_, accumulators, pixels_);
                        }
                      }
                    });
  }

  /// For each group, multiplies its weights by the im2col matrix [taps, pixels of every image].
  void run_as_implicit_gemm(const GemmKernels& gemm) const {
    const std::int64_t groups = output_.shape[group];
    const std::int64_t images = output_.shape[batch];
    const std::int64_t image_bytes = image_.count() * size_;
    const Array padded = padded_images();

    const std::int64_t columns = images * pixels_;
    const std::int64_t threads = ceil_div(thread_count(), groups);
    const std::int64_t wanted = round_up(ceil_div(columns, gemm.block_columns), threads);
    const std::int64_t width = round_up(ceil_div(columns, wanted), gemm.panel_columns);
    const std::int64_t across = ceil_div(columns, width);
    const std::int64_t channels = output_.shape[channel];
    const std::int64_t height = channels_in_block(channels, across, threads);
    const std::int64_t down = ceil_div(channels, height);
    parallel_tasks(groups * down * across, [&](std::int64_t task) {
      const std::int64_t g = task / (down * across);
      const std::int64_t row = task / across % down * height;
      const std::int64_t column = task % across * width;
      multiply_block(
          gemm, padded.data() + g * images * image_bytes,
          {g, row, std::min(height, channels - row), column, std::min(width, columns - column)});
    });
  }

  /// For each group, multiplies the windows [pixels of every image, taps] by panels of its weights.
  void run_as_indirect_gemm(const GemmKernels& gemm) const {
    constexpr std::int64_t most_pixels = 192;
    const std::int64_t channels = output_.shape[channel], k = std::ssize(taps_);
    const std::int64_t width = panel_width(gemm), panels = ceil_div(channels, width);
    const Array padded = padded_images(), packed = weight_panels(panels, width);
    const std::int64_t group_bytes = output_.shape[batch] * image_.count() * size_;

    const std::int64_t pixels = output_.shape[batch] * pixels_;
    const std::int64_t all_panels = output_.shape[group] * panels;
    const std::int64_t tasks = round_up(ceil_div(pixels, most_pixels) * all_panels, thread_count());
    const std::int64_t length =
        round_up(ceil_div(pixels, ceil_div(tasks, all_panels)), gemm.panel_rows);
    const std::int64_t blocks = ceil_div(pixels, length);
    const std::int64_t grain = ceil_div(4 * least_task_work, length * width * k);
    parallel_ranges(all_panels * blocks, grain, [&](std::int64_t begin, std::int64_t end) {
      std::byte* by_pixel = thread_scratch(2 * length * width * size_);
      std::byte* by_channel = by_pixel + length * width * size_;
      for (std::int64_t i = begin; i < end; ++i) {
        const std::int64_t panel = i / blocks, row = panel % panels * width;
        const std::int64_t first = i % blocks * length, count = std::min(length, pixels - first);
        const OutputBlock block{panel / panels, row, std::min(width, channels - row), first, count};
        kernels_.convolve_pixels(padded.data() + block.group * group_bytes, taps_,
                                 offsets_of(first, count),
                                 packed.data() + panel * k * width * size_, width, by_pixel);
        transpose_kernel(size_)({by_pixel, 1, width}, {by_channel, count, 1}, block.rows, count);
        store(block, by_channel);
      }
    });
  }

  /// Whether few lanes would idle, and there are windows to gather, which a 1 × 1 filter has not.
  /// AMX reads only panels.
  bool suits_indirect_gemm(const GemmKernels& gemm) const {
    const std::int64_t channels = output_.shape[channel];
    return 4 * channels >= 3 * round_up(channels, panel_width(gemm)) &&
           std::ssize(taps_) > weight_.shape[channel] && !(has_words_ && has_amx());
  }

 private:
  struct OutputBlock {
    std::int64_t group, row, rows, column, columns;
  };

  /// Direct convolution of too few images to share among the threads.
  void run_directly_by_pixels() const {
    constexpr std::int64_t most_pixels = 4096;
    const Array padded = padded_images();
    const std::int64_t images = output_.shape[batch];
    const std::int64_t length =
        round_up(std::min(ceil_div(4 * least_task_work, std::ssize(taps_)), most_pixels), 64);
    const std::int64_t blocks = ceil_div(images * pixels_, length);
    parallel_ranges(output_.shape[group] * blocks, 1, [&](std::int64_t begin, std::int64_t end) {
      std::byte* sums = thread_scratch(length * size_ + slack_bytes);
      for (std::int64_t i = begin; i < end; ++i) {
        const std::int64_t g = i / blocks, first = i % blocks * length;
        const std::int64_t count = std::min(length, images * pixels_ - first);
        const std::vector<Run> runs = runs_of(first, count);
        for (std::int64_t o = 0; o < output_.shape[channel]; ++o) {
          kernels_.convolve_runs(padded.data() + g * images * image_.count() * size_, taps_, runs,
                                 convolution_.stride[2], weights(g, o, 0), sums);
          store({g, o, 1, first, count}, sums);
        }
      }
    });
  }

  std::byte* weights(std::int64_t g, std::int64_t o, std::int64_t tap) const {
    return weight_.data() + ((g * output_.shape[channel] + o) * std::ssize(taps_) + tap) * size_;
  }

  /// Shares the output channels evenly among the fewest panels, in whole vectors.
  std::int64_t panel_width(const GemmKernels& gemm) const {
    const std::int64_t channels = output_.shape[channel];
    return round_up(ceil_div(channels, ceil_div(channels, gemm.panel_columns)), kernels_.lanes);
  }

  /// The images with their padding, as [groups, images].
  Array padded_images() const {
    const std::int64_t groups = output_.shape[group];
    const std::int64_t images = output_.shape[batch];
    const std::int64_t image_bytes = image_.count() * size_;
    Array padded = Array::allocate(x_.runtime(), {groups * images * image_bytes + slack_bytes},
                                   uint8, convolution_.function());
    std::memset(padded.data() + groups * images * image_bytes, 0, slack_bytes);
    parallel_ranges(groups * images, ceil_div(least_task_work, image_.count()),
                    [&](std::int64_t begin, std::int64_t end) {
                      for (std::int64_t i = begin; i < end; ++i) {
                        std::memset(padded.data() + i * image_bytes, 0, image_bytes);
                        copy_interior(i % images, i / images, padded.data() + i * image_bytes);
                      }
                    });
    return padded;
  }

  /// The weights as [groups, panels, taps, width], with zeros for the channels that a panel lacks.
  Array weight_panels(std::int64_t panels, std::int64_t width) const {
    const std::int64_t k = std::ssize(taps_);
    Array packed = Array::allocate(x_.runtime(), {output_.shape[group], panels, k, width},
                                   weight_.dtype, convolution_.function());
    constexpr std::int64_t piece = 256;
    const std::int64_t pieces = ceil_div(k, piece);
    parallel_ranges(output_.shape[group] * panels * pieces, 4,
                    [&](std::int64_t begin, std::int64_t end) {
                      for (std::int64_t i = begin; i < end; ++i) {
                        const std::int64_t panel = i / pieces, tap = i % pieces * piece,
                                           row = panel % panels * width;
                        const std::int64_t depth = std::min(piece, k - tap);
                        const std::int64_t rows = std::min(width, output_.shape[channel] - row);
                        std::byte* to = packed.data() + (panel * k + tap) * width * size_;
                        if (rows < width) std::memset(to, 0, depth * width * size_);
                        transpose_kernel(size_)({weights(panel / panels, row, tap), 1, k},
                                                {to, width, 1}, depth, rows);
                      }
                    });
    return packed;
  }

  /// Finds the rows of one group of one image that lie within its padded form.
  void list_rows() {
    Loop rows({weight_.shape[channel], 0, 0, 0}, 2);
    Loop::Offsets first{0, 0};
    for (int i = 0; i < 4; ++i) {
      rows.stride(i, 0) = x_.strides[channel + i] * (has_words_ && i == 0 ? 2 : 1);
      rows.stride(i, 1) = image_.strides[i];
      if (i == 0) continue;
      const std::int64_t padding = convolution_.padding[i - 1];
      const std::int64_t start = std::max<std::int64_t>(padding, 0);
      rows.resize(i, std::max<std::int64_t>(
                         std::min(reach_[i - 1], x_.shape[channel + i] + padding) - start, 0));
      first[0] += (start - padding) * x_.strides[channel + i];
      first[1] += start * image_.strides[i];
    }
    row_length_ = rows.inner_size();
    if (has_words_) zeros_.resize(row_length_);
    rows.for_each_run(0, rows.count(), first,
                      [&](const Loop::Offsets& at, std::int64_t /*length*/) {
                        rows_.push_back({at[0] * x_.dtype.itemsize(), at[1] * size_});
                      });
  }

  /// Converts one group of one image into the middle of its padded form.
  void copy_interior(std::int64_t n, std::int64_t g, std::byte* image) const {
    const std::byte* source =
        x_.data() + (n * x_.strides[batch] + g * x_.strides[group]) * x_.dtype.itemsize();
    if (has_words_) return pair_interior(source, image);
    for (const auto& [from, to] : rows_) {
      if (widen_ != nullptr) {
        widen_(image + to, source + from, nullptr, nullptr, row_length_);
      } else {
        std::memcpy(image + to, source + from, row_length_ * size_);
      }
    }
  }

  void pair_interior(const std::byte* source, std::byte* image) const {
    const TileKernel interleave = interleave_kernel(2);
    const std::int64_t whole_pairs_end = x_.shape[channel] / 2 * image_.strides[0] * size_;
    for (const auto& [from, to] : rows_) {
      const void* partner = zeros_.data();
      if (to < whole_pairs_end) partner = source + from + 2 * x_.strides[channel];
      interleave(image + to, source + from, partner, nullptr, row_length_);
    }
  }

  /// Where the first tap reads for some pixels, which are counted through all images.
  std::vector<Run> runs_of(std::int64_t first, std::int64_t count) const {
    Loop pixels(joined({output_.shape[batch]}, sublist(output_.shape, space)), 1);
    pixels.stride(0, 0) = image_.count();
    for (int i = 0; i < 3; ++i)
      pixels.stride(1 + i, 0) = image_.strides[1 + i] * convolution_.stride[i];
    std::vector<Run> runs;
    pixels.for_each_run(
        first, first + count, {0},
        [&](const Loop::Offsets& at, std::int64_t length) { runs.push_back({at[0], length}); });
    return runs;
  }

  /// The same for each pixel.
  std::vector<std::int64_t> offsets_of(std::int64_t first, std::int64_t count) const {
    std::vector<std::int64_t> offsets;
    offsets.reserve(count);
    for (const auto [offset, length] : runs_of(first, count)) {
      for (std::int64_t i = 0; i < length; ++i)
        offsets.push_back(offset + i * convolution_.stride[2]);
    }
    return offsets;
  }

  void store(std::int64_t offset, const std::byte* accumulators, std::int64_t n) const {
    std::byte* to = output_.data() + offset * output_.dtype.itemsize();
    if (narrow_ != nullptr) return narrow_(to, accumulators, nullptr, nullptr, n);
    std::memcpy(to, accumulators, n * size_);
  }

  void store(const OutputBlock& block, const std::byte* accumulators) const {
    for (std::int64_t j = 0, n = 0; j < block.columns; j += n) {
      const std::int64_t pixel = (block.column + j) % pixels_;
      const std::int64_t first = (block.column + j) / pixels_ * output_.strides[batch] +
                                 block.group * output_.strides[group] + pixel;
      n = std::min(pixels_ - pixel, block.columns - j);
      for (std::int64_t i = 0; i < block.rows; ++i) {
        store(first + (block.row + i) * pixels_, accumulators + (i * block.columns + j) * size_, n);
      }
    }
  }

  void multiply_block(const GemmKernels& gemm, const std::byte* images,
                      const OutputBlock& block) const {
    const std::int64_t packing_bytes = gemm.scratch_elements * size_;
    std::byte* scratch = thread_scratch(packing_bytes + block.rows * block.columns * size_);
    const Matrix accumulators{scratch + packing_bytes, block.columns, 1};
    std::vector<std::vector<Run>> panels;
    for (std::int64_t j = 0; j < block.columns; j += gemm.panel_columns) {
      panels.push_back(runs_of(block.column + j, std::min(gemm.panel_columns, block.columns - j)));
    }
    const std::int64_t k = std::ssize(taps_);
    // The GEMM's depths count both halves of a word.
    const std::int64_t terms = has_words_ ? 2 : 1;
    const std::int64_t unit = has_words_ ? GemmKernels::depth_unit / terms : 1;
    const std::int64_t block_depth =
        round_up(ceil_div(k, ceil_div(k * terms, gemm.block_depth)), unit);
    const std::int64_t row_bytes = gemm.panel_columns * size_;
    for (std::int64_t p = 0; p < k; p += block_depth) {
      const std::int64_t depth = std::min(block_depth, k - p);
      for (std::int64_t i = 0; i < std::ssize(panels); ++i) {
        std::byte* panel = scratch + i * block_depth * row_bytes;
        kernels_.gather_panel(images, std::span(taps_).subspan(p, depth), panels[i],
                              convolution_.stride[2], panel, gemm.panel_columns);
        // AMX multiplies whole tiles.
        std::fill(panel + depth * row_bytes, panel + round_up(depth, unit) * row_bytes,
                  std::byte{0});
      }
      gemm.multiply_packed({weights(block.group, block.row, p), k * terms, 1}, accumulators,
                           block.rows, block.columns, depth * terms, block_depth * terms, p > 0,
                           scratch);
    }
    store(block, accumulators.data);
  }

  const Convolution& convolution_;
  const Array& x_;
  const Array& weight_;
  const Array& output_;
  bool has_words_;
  std::int64_t size_;
  Convolution::Triple reach_;
  ConvolutionKernels kernels_;
  TileKernel widen_;
  TileKernel narrow_;
  /// One group of one image, padded.
  Layout image_;
  std::int64_t pixels_;
  /// For each filter tap, its offset in the padded image from the first tap.
  std::vector<std::int64_t> taps_;
  /// The byte offset of each row of an image, in x and in its padded form.
  std::vector<std::array<std::int64_t, 2>> rows_;
  std::int64_t row_length_ = 0;
  /// The partner of a row in the last of an odd number of channels.
  std::vector<std::uint16_t> zeros_;
};

}  // namespace

void CpuBackend::convolve(const Convolution& convolution, const Array& x, const Array& weight,
                          const Array& output) {
  const char* function = convolution.function();
  const bool is_direct = output.shape[channel] <= few_channels && convolution.stride[2] <= 2 &&
                         (element_count(sublist(weight.shape, channel)) <= many_taps ||
                          output.shape.back() >= long_output_row);
  const std::optional<GemmKernels> words =
      x.dtype == bfloat16 && !is_direct ? word_gemm_kernels(bfloat16, true) : std::nullopt;
  const DType dtype = words ? bfloat16 : compute_type(x.dtype);
  const Array image = x.strides.back() == 1 ? x : copy_as(x, x.dtype, function);
  Array weights =
      weight.dtype == dtype && weight.is_contiguous() ? weight : copy_as(weight, dtype, function);
  if (words) weights = paired_channels(weights, function);
  const Convolver convolver(convolution, image, weights, output);
  if (is_direct) return convolver.run_directly();
  const GemmKernels gemm = words ? *words : gemm_kernels(dtype);
  if (convolver.suits_indirect_gemm(gemm)) return convolver.run_as_indirect_gemm(gemm);
  convolver.run_as_implicit_gemm(gemm);
}

}  // namespace plait::detail::cpu
