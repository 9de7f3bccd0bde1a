#include "plait/attention.hpp"

#include "options.hpp"

namespace plait::python {

void bind_attention(nb::module_& parent) {
  using namespace nn;
  nb::module_ m = parent.def_submodule("nn");
  def(m, "attention", spread<6>(attention), "q"_a, "k"_a, "v"_a, nb::kw_only(),
      "scale"_a = nb::none(), "causal"_a = false, "window"_a = nb::none(), "sinks"_a = nb::none(),
      "mask"_a = nb::none(), "kv_lengths"_a = nb::none());
  def(m, "attention_varlen", spread<4>(attention_varlen), "q"_a, "k"_a, "v"_a, "cu_seqlens_q"_a,
      "cu_seqlens_k"_a, nb::kw_only(), "scale"_a = nb::none(), "causal"_a = false,
      "window"_a = nb::none(), "sinks"_a = nb::none());
}

}  // namespace plait::python
