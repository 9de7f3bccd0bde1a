#pragma once

#include "plait/module.hpp"
#include "plait/nn.hpp"

// Layers, with PyTorch's arguments, initial distributions and names. Parameters are `float32` and
// on the CPU unless the options say otherwise, and are drawn from their device's default generator.
// A layer returns x's dtype, and throws as the function that it calls does. One that is made
// without arguments is to be assigned later.
#pragma GCC visibility push(default)
namespace plait {
namespace nn {

/// Options of `Linear`.
struct LinearLayerOptions {
  bool bias = true;
  std::optional<Device> device{};
  std::optional<DType> dtype{};
};

/// x · weightᵀ + bias, with `weight` [out_features, in_features]. Both start uniform within
/// ±1 / sqrt(in_features).
class Linear : public Module {
 public:
  Linear() = default;
  /// Throws `ValueError` for a negative size.
  Linear(std::int64_t in_features, std::int64_t out_features,
         const LinearLayerOptions& options = {});

  Tensor operator()(const Tensor& x, const LinearOptions& options = {}) const;
  void visit(const Visitor& v) override;

  Tensor weight;
  /// Takes the place of `weight` if it is there.
  std::optional<PackedWeight> packed;
  std::optional<Tensor> bias;
};

/// Options of `Embedding`.
struct EmbeddingLayerOptions {
  /// This row starts as zeros and gets no gradient.
  std::optional<std::int64_t> padding_idx{};
  std::optional<Device> device{};
  std::optional<DType> dtype{};
};

/// Looks up rows of `weight` [num_embeddings, embedding_dim], which starts standard normal.
class Embedding : public Module {
 public:
  Embedding() = default;
  /// Throws `IndexError` if `padding_idx` is no row.
  Embedding(std::int64_t num_embeddings, std::int64_t embedding_dim,
            const EmbeddingLayerOptions& options = {});

  Tensor operator()(const Tensor& ids, const EmbeddingOptions& options = {}) const;
  void visit(const Visitor& v) override;

  Tensor weight;
  /// Takes the place of `weight` if it is there.
  std::optional<PackedWeight> packed;

 private:
  std::optional<std::int64_t> padding_idx_;
};

/// Options of `Conv1d`, `Conv2d` and `Conv3d`.
struct ConvLayerOptions {
  Dims stride{1};
  Padding padding{0};
  Dims dilation{1};
  std::int64_t groups = 1;
  bool bias = true;
  /// `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`.
  std::string padding_mode = "zeros";
  std::optional<Device> device{};
  std::optional<DType> dtype{};
};

/// A convolution with `weight` [out_channels, in_channels / groups, kernel_size...]. Weight and
/// bias start uniform within ±1 / sqrt(the inputs of one output).
template <int Space>
class Conv : public Module {
 public:
  Conv() = default;
  /// Throws `ValueError` for sizes that do not fit each other, or an unknown `padding_mode`.
  Conv(std::int64_t in_channels, std::int64_t out_channels, const Dims& kernel_size,
       const ConvLayerOptions& options = {});

  Tensor operator()(const Tensor& x) const;
  void visit(const Visitor& v) override;

  Tensor weight;
  std::optional<Tensor> bias;

 private:
  ConvOptions options_;
  std::string padding_mode_;
};

extern template class Conv<1>;
extern template class Conv<2>;
extern template class Conv<3>;
using Conv1d = Conv<1>;
using Conv2d = Conv<2>;
using Conv3d = Conv<3>;

/// Options of `ConvTranspose1d` and `ConvTranspose2d`.
struct ConvTransposeLayerOptions {
  Dims stride{1};
  Dims padding{0};
  Dims output_padding{0};
  std::int64_t groups = 1;
  bool bias = true;
  Dims dilation{1};
  std::optional<Device> device{};
  std::optional<DType> dtype{};
};

/// A transposed convolution with `weight` [in_channels, out_channels / groups, kernel_size...].
template <int Space>
class ConvTranspose : public Module {
 public:
  ConvTranspose() = default;
  /// Throws `ValueError` for sizes that do not fit each other.
  ConvTranspose(std::int64_t in_channels, std::int64_t out_channels, const Dims& kernel_size,
                const ConvTransposeLayerOptions& options = {});

  Tensor operator()(const Tensor& x) const;
  void visit(const Visitor& v) override;

  Tensor weight;
  std::optional<Tensor> bias;

 private:
  ConvTransposeOptions options_;
};

extern template class ConvTranspose<1>;
extern template class ConvTranspose<2>;
using ConvTranspose1d = ConvTranspose<1>;
using ConvTranspose2d = ConvTranspose<2>;

/// Options of `LayerNorm`.
struct LayerNormOptions {
  double eps = 1e-5;
  bool elementwise_affine = true;
  bool bias = true;
  std::optional<Device> device{};
  std::optional<DType> dtype{};
};

/// `layer_norm` over the last axes, which must have `normalized_shape`.
class LayerNorm : public Module {
 public:
  LayerNorm() = default;
  explicit LayerNorm(const Shape& normalized_shape, const LayerNormOptions& options = {});

  Tensor operator()(const Tensor& x) const;
  void visit(const Visitor& v) override;

  std::optional<Tensor> weight;
  std::optional<Tensor> bias;

 private:
  Shape normalized_shape_;
  double eps_ = 0;
};

/// Options of `RMSNorm`.
struct RMSNormOptions {
  /// By default the epsilon of `float32`, or for x of `float64` that dtype's.
  std::optional<double> eps{};
  bool elementwise_affine = true;
  std::optional<Device> device{};
  std::optional<DType> dtype{};
};

/// `rms_norm` over the last axes, which must have `normalized_shape`.
class RMSNorm : public Module {
 public:
  RMSNorm() = default;
  explicit RMSNorm(const Shape& normalized_shape, const RMSNormOptions& options = {});

  Tensor operator()(const Tensor& x) const;
  void visit(const Visitor& v) override;

  std::optional<Tensor> weight;

 private:
  Shape normalized_shape_;
  std::optional<double> eps_;
};

/// Options of `GroupNorm`.
struct GroupNormOptions {
  double eps = 1e-5;
  bool affine = true;
  std::optional<Device> device{};
  std::optional<DType> dtype{};
};

/// `group_norm` of x [batch, num_channels, ...].
class GroupNorm : public Module {
 public:
  GroupNorm() = default;
  /// Throws `ValueError` unless `num_groups` divides `num_channels`.
  GroupNorm(std::int64_t num_groups, std::int64_t num_channels,
            const GroupNormOptions& options = {});

  Tensor operator()(const Tensor& x) const;
  void visit(const Visitor& v) override;

  std::optional<Tensor> weight;
  std::optional<Tensor> bias;

 private:
  std::int64_t num_groups_ = 0;
  double eps_ = 0;
};

/// Options of `BatchNorm`.
struct BatchNormLayerOptions {
  double eps = 1e-5;
  /// Without one, the running statistics are the average of all batches.
  std::optional<double> momentum = 0.1;
  bool affine = true;
  bool track_running_stats = true;
  std::optional<Device> device{};
  std::optional<DType> dtype{};
};

/// `batch_norm` of x [batch, num_features, ...] of any rank. In training it uses the batch's
/// statistics and updates the running ones, and otherwise it uses those.
class BatchNorm : public Module {
 public:
  BatchNorm() = default;
  explicit BatchNorm(std::int64_t num_features, const BatchNormLayerOptions& options = {});

  Tensor operator()(const Tensor& x) const;
  void visit(const Visitor& v) override;

  std::optional<Tensor> weight;
  std::optional<Tensor> bias;
  std::optional<Tensor> running_mean;
  std::optional<Tensor> running_var;
  std::optional<Tensor> num_batches_tracked;

 private:
  double eps_ = 0;
  std::optional<double> momentum_;
};

/// `dropout` in training, and otherwise x itself.
class Dropout : public Module {
 public:
  Dropout() = default;
  /// Throws `ValueError` unless `p` is from 0 to 1.
  explicit Dropout(double p);

  Tensor operator()(const Tensor& x) const { return dropout(x, p_, {.training = training()}); }
  void visit(const Visitor& v) override { v("p", p_); }

 private:
  double p_ = 0.5;
};

/// Options of `MultiheadAttention`.
struct MultiheadAttentionOptions {
  /// Of the attention weights, in training.
  double dropout = 0;
  bool bias = true;
  /// Append a learned key and value to each sequence.
  bool add_bias_kv = false;
  /// Append a key and a value of zeros.
  bool add_zero_attn = false;
  /// The widths of the keys and the values, by default `embed_dim`.
  std::optional<std::int64_t> kdim{};
  std::optional<std::int64_t> vdim{};
  /// Sequences are [batch, length, width], not [length, batch, width].
  bool batch_first = false;
  std::optional<Device> device{};
  std::optional<DType> dtype{};
};

/// Options of a call of `MultiheadAttention`. As in PyTorch's layer, and unlike in `attention`,
/// true in a mask hides a key. A floating mask is added to the scores.
struct AttendOptions {
  /// [batch, keys].
  std::optional<Tensor> key_padding_mask{};
  /// Also return the weights, as they are before dropout. That takes queries × keys of memory.
  bool need_weights = false;
  /// [queries, keys] or [batch · heads, queries, keys].
  std::optional<Tensor> attn_mask{};
  /// Whether the weights are averaged over the heads.
  bool average_attn_weights = true;
  /// Hide later keys. With `attn_mask`, it only says that the mask does so.
  bool is_causal = false;
};

/// What `MultiheadAttention` returns.
struct Attended {
  Tensor output;
  std::optional<Tensor> weights;
};

/// Projects queries, keys and values, runs `attention` in each head, and projects the result. The
/// batch may be left out. Unlike PyTorch's, it returns the weights only if asked.
class MultiheadAttention : public Module {
 public:
  MultiheadAttention() = default;
  /// Throws `ValueError` unless `num_heads` divides `embed_dim`.
  MultiheadAttention(std::int64_t embed_dim, std::int64_t num_heads,
                     const MultiheadAttentionOptions& options = {});

  Attended operator()(const Tensor& query, const Tensor& key, const Tensor& value,
                      const AttendOptions& options = {}) const;
  /// All but `out_proj`. Throws `ValueError` for shapes that do not fit.
  Attended attend(const Tensor& query, const Tensor& key, const Tensor& value,
                  const AttendOptions& options = {}) const;
  void visit(const Visitor& v) override;

  /// The three projections in one, or if their widths differ the next three members.
  std::optional<Tensor> in_proj_weight;
  std::optional<Tensor> q_proj_weight;
  std::optional<Tensor> k_proj_weight;
  std::optional<Tensor> v_proj_weight;
  std::optional<Tensor> in_proj_bias;
  std::optional<Tensor> bias_k;
  std::optional<Tensor> bias_v;
  Linear out_proj;

 private:
  std::vector<Tensor> project(const std::vector<Tensor>& inputs) const;

  std::int64_t num_heads_ = 0;
  double dropout_ = 0;
  bool add_zero_attn_ = false;
  bool batch_first_ = false;
};

/// Options of `LSTM` and `GRU`.
struct RecurrentOptions {
  std::int64_t num_layers = 1;
  bool bias = true;
  /// Sequences are [batch, length, width], not [length, batch, width].
  bool batch_first = false;
  /// Of the outputs of each layer but the last, in training.
  double dropout = 0;
  bool bidirectional = false;
  /// If positive, an `LSTM` projects h to this width.
  std::int64_t proj_size = 0;
  std::optional<Device> device{};
  std::optional<DType> dtype{};
};

/// What `LSTM` and `GRU` share. A state is [layers · directions, batch, width], and zeros if it is
/// not given. The batch may be left out. Parameters start uniform within ±1 / sqrt(hidden_size).
class Recurrent : public Module {
 public:
  /// The parameters of one layer in one direction, which are named as `weight_ih_l0_reverse` is.
  struct Cell {
    Tensor weight_ih;
    Tensor weight_hh;
    std::optional<Tensor> bias_ih;
    std::optional<Tensor> bias_hh;
    std::optional<Tensor> weight_hr;
  };

  void visit(const Visitor& v) override;

  std::vector<Cell> cells;

 protected:
  Recurrent() = default;
  Recurrent(std::int64_t input_size, std::int64_t hidden_size, std::int64_t gates,
            const RecurrentOptions& options, const char* function);

  /// The output, and then each part of the last state.
  std::vector<Tensor> run(const Tensor& x, const std::vector<std::optional<Tensor>>& state,
                          const char* function) const;

 private:
  std::int64_t num_layers_ = 0;
  bool batch_first_ = false;
  double dropout_ = 0;
  bool bidirectional_ = false;
};

/// What `LSTM` returns: the last layer's h at each step, and the last state.
struct LSTMResult {
  Tensor output;
  Tensor h;
  Tensor c;
};

/// Long short-term memory, with its gates in the order input, forget, cell, output.
class LSTM : public Recurrent {
 public:
  LSTM() = default;
  /// Throws `ValueError` for a size or an option out of range.
  LSTM(std::int64_t input_size, std::int64_t hidden_size, const RecurrentOptions& options = {});

  LSTMResult operator()(const Tensor& x, const std::optional<Tensor>& h = {},
                        const std::optional<Tensor>& c = {}) const;
};

/// What `GRU` returns: the last layer's h at each step, and the last state.
struct GRUResult {
  Tensor output;
  Tensor h;
};

/// Gated recurrent units, with their gates in the order reset, update, new.
class GRU : public Recurrent {
 public:
  GRU() = default;
  /// Throws `ValueError` for a size or an option out of range.
  GRU(std::int64_t input_size, std::int64_t hidden_size, const RecurrentOptions& options = {});

  GRUResult operator()(const Tensor& x, const std::optional<Tensor>& h = {}) const;
};

/// Layers and functions of one tensor, each called with the result of the one before. They are
/// named by their positions.
class Sequential : public Module {
 public:
  /// A copy of a layer, or a function.
  class Step {
   public:
    template <class F>
      requires(!std::same_as<F, Step> && std::is_invocable_r_v<Tensor, const F&, const Tensor&>)
    Step(F f) : call_(std::move(f)) {
      if constexpr (std::derived_from<F, Module>)
        layer_in_ = [](Call& call) -> Module* { return call.template target<F>(); };
    }

   private:
    friend class Sequential;
    using Call = std::function<Tensor(const Tensor&)>;
    static std::int64_t new_identity();

    Call call_;
    Module* (*layer_in_)(Call&) = nullptr;
    /// Functions cannot be compared, so only a step's copies are taken to be the same.
    std::int64_t identity_ = new_identity();
  };

  Sequential() = default;
  Sequential(std::initializer_list<Step> steps) : steps_(steps) {}

  void append(Step step) { steps_.push_back(std::move(step)); }
  std::size_t size() const { return steps_.size(); }
  /// The layer at a position. Throws `IndexError` unless there is one of this type.
  template <std::derived_from<Module> Layer>
  Layer& at(std::size_t position) {
    Layer* layer = position < size() ? steps_[position].call_.target<Layer>() : nullptr;
    if (layer == nullptr)
      throw IndexError("Sequential: step " + std::to_string(position) + " is no such layer");
    return *layer;
  }

  Tensor operator()(const Tensor& x) const;
  void visit(const Visitor& v) override;

 private:
  std::vector<Step> steps_;
};

}  // namespace nn
}  // namespace plait
#pragma GCC visibility pop
