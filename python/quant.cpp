#include "plait/quant.hpp"

#include "options.hpp"
#include "plait/checkpoints.hpp"
#include "plait/sparse24.hpp"

namespace plait::python {

template <>
struct Keyword<quant::Scale> {
  using Type = const std::variant<Tensor, double>&;
  static quant::Scale value(Type given) {
    return std::visit([](const auto& form) { return quant::Scale(form); }, given);
  }
};

template <>
struct Keyword<optional<quant::Scale>> {
  using Type = const optional<std::variant<Tensor, double>>&;
  static optional<quant::Scale> value(Type given) {
    return given ? optional(Keyword<quant::Scale>::value(*given)) : std::nullopt;
  }
};

void bind_quant(nb::module_& parent) {
  using namespace quant;
  nb::module_ m = parent.def_submodule("quant");
  const auto block = "block"_a = nb::none();
  const auto bias = "bias"_a = nb::none();
  def(
      m, "quantize",
      [](const Tensor& x, DType dtype, const optional<Shape>& sizes) {
        return as_tuple<2>(quantize(x, dtype, {sizes}));
      },
      "x"_a, "dtype"_a, block);
  def(
      m, "dequantize",
      [](const Tensor& q, Keyword<Scale>::Type scale, DType dtype, const optional<Shape>& sizes) {
        return dequantize(q, Keyword<Scale>::value(scale), dtype, {sizes});
      },
      "q"_a, "scale"_a, "dtype"_a, block);
  def(m, "fp8_matmul", spread<5>(fp8_matmul), "a"_a, "b"_a, "scale_a"_a = 1.0, "scale_b"_a = 1.0,
      nb::kw_only(), "out_dtype"_a = nb::cast(shared(float32), nb::rv_policy::reference), bias,
      "fast_accumulation"_a = false);
  def(m, "fp8_linear", fp8_linear, "x"_a, "weight"_a, bias);
  def(m, "int8_matmul", spread<4>(int8_matmul), "a"_a, "b"_a, "scale_a"_a = nb::none(),
      "scale_b"_a = nb::none(), "out_dtype"_a = nb::none(), bias);
  def(
      m, "hqq",
      [](const Tensor& w, int bits, int64_t group) { return as_tuple<3>(hqq(w, {bits, group})); },
      "w"_a, "bits"_a = 4, "group"_a = 64);
  def(m, "pack_bits", pack_bits, "x"_a, "bits"_a);
  def(m, "unpack_bits", unpack_bits, "packed"_a, "bits"_a, "rows"_a);
}

void bind_checkpoints(nb::module_& parent) {
  using namespace quant;
  using Number = Keyword<Scale>;
  nb::module_ m = parent.def_submodule("quant");
  const auto scales = "scales"_a;
  const auto bits = "bits"_a = 4;
  def(m, "from_gptq", spread<2>(from_gptq), "qweight"_a, "qzeros"_a, scales, "g_idx"_a = nb::none(),
      bits);
  def(m, "from_awq", from_awq, "qweight"_a, "qzeros"_a, scales);
  def(m, "from_mxfp4", from_mxfp4, "blocks"_a, scales);
  def(
      m, "from_nvfp4",
      [](const Tensor& codes, const Tensor& of_groups, Number::Type global_scale) {
        return from_nvfp4(codes, of_groups, Number::value(global_scale));
      },
      "codes"_a, scales, "global_scale"_a);
  def(
      m, "from_scaled",
      [](const Tensor& q, Number::Type scale, const optional<Shape>& block) {
        return from_scaled(q, Number::value(scale), {block});
      },
      "q"_a, "scale"_a, "block"_a = nb::none());
  def(m, "from_groups", spread<2>(from_groups), "codes"_a, scales, "zeros"_a = nb::none(), bits);
}

void bind_sparse24(nb::module_& parent) {
  using namespace sparse;
  nb::module_ m = parent.def_submodule("_sparse");
  nb::class_<Sparse24> matrix(m, "Sparse24", docstring(m, "Sparse24"));
  matrix.def(nb::init<const Tensor&, const Tensor&, const Shape&>(), "values"_a, "metadata"_a,
             "shape"_a, docstring(matrix, "Sparse24"));
  def_property(matrix, "shape", &Sparse24::shape);
  def_property(matrix, "device", &Sparse24::device);
  def_property(matrix, "values", [](const Sparse24& w) { return w.values(); });
  def_property(matrix, "metadata", [](const Sparse24& w) { return w.metadata(); });
  def_property(matrix, "nbytes", &Sparse24::nbytes);
  matrix.def_prop_ro(
      "dtype", [](const Sparse24& w) { return shared(w.dtype()); }, nb::rv_policy::reference,
      docstring(matrix, "dtype"));
  def(matrix, "to_dense", &Sparse24::to_dense);
  def(matrix, "with_values", &Sparse24::with_values, "values"_a);
  def(
      matrix, "to_device",
      [](const Sparse24& w, const DeviceArgument::value_type& device) {
        return w.to_device(resolve_or_cpu(device));
      },
      "device"_a);
  matrix.def("__repr__", [](const Sparse24& w) {
    return nb::str("Sparse24(shape={}, dtype={}, device='{}')")
        .format(w.shape(), w.dtype().name(), w.device());
  });

  def(m, "prune_2_4", prune_2_4, "w"_a);
  def(m, "matmul_2_4", spread<4>(matmul_2_4), "x"_a, "w"_a, "scale_x"_a = 1.0, "scale_w"_a = 1.0,
      "out_dtype"_a = nb::none(), "fast_accumulation"_a = false);
}

}  // namespace plait::python
