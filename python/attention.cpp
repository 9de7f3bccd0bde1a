#include "plait/attention.hpp"

#include "options.hpp"

template <>
struct nanobind::detail::type_caster<plait::nn::ScoreFunction>
    : plait::python::CallableCaster<plait::Tensor, const plait::Tensor&, const plait::Tensor&,
                                    const plait::Tensor&, const plait::Tensor&,
                                    const plait::Tensor&> {};

namespace plait::python {

template <>
struct Keyword<nn::ScoreFunction> {
  using Type = const optional<nn::ScoreFunction>&;
  static nn::ScoreFunction value(Type given) {
    if (!given) return nullptr;
    return [f = *given](const auto&... arguments) {
      try {
        return f(arguments...);
      } catch (const nb::cast_error&) {
        throw TypeError("attention: score must return a tensor");
      } catch (const nb::builtin_exception& error) {
        // This is how nanobind refuses None.
        if (error.type() != nb::exception_type::next_overload) throw;
        throw TypeError("attention: score must return a tensor, not None");
      }
    };
  }
};

template <>
struct Keyword<optional<nn::Window>> {
  using Sides = std::tuple<int64_t, int64_t>;
  using Type = const optional<std::variant<int64_t, Sides>>&;
  static optional<nn::Window> value(Type given) {
    if (!given) return std::nullopt;
    const auto* sides = std::get_if<Sides>(&*given);
    return sides != nullptr ? std::make_from_tuple<nn::Window>(*sides) : std::get<int64_t>(*given);
  }
};

void bind_attention(nb::module_& parent) {
  using namespace nn;
  nb::module_ m = parent.def_submodule("nn");
  const auto def_with_scoring = [&](const char* name, auto function, const auto&... arguments) {
    def(m, name, function, arguments..., "softcap"_a = nb::none(), "alibi_slopes"_a = nb::none(),
        "dropout"_a = 0.0, "score"_a = nb::none(), "generator"_a = nb::none());
  };
  def_with_scoring("attention", spread<11>(attention), "q"_a, "k"_a, "v"_a, nb::kw_only(),
                   "scale"_a = nb::none(), "causal"_a = false, "window"_a = nb::none(),
                   "sinks"_a = nb::none(), "mask"_a = nb::none(), "kv_lengths"_a = nb::none());
  def_with_scoring("attention_varlen", spread<9>(attention_varlen), "q"_a, "k"_a, "v"_a,
                   "cu_seqlens_q"_a, "cu_seqlens_k"_a, nb::kw_only(), "scale"_a = nb::none(),
                   "causal"_a = false, "window"_a = nb::none(), "sinks"_a = nb::none());
  def_with_scoring("attention_paged", spread<12>(attention_paged), "q"_a, "k_pages"_a, "v_pages"_a,
                   "page_table"_a, "kv_lengths"_a, nb::kw_only(), "cu_seqlens_q"_a = nb::none(),
                   "causal"_a = true, "k_scale"_a = nb::none(), "v_scale"_a = nb::none(),
                   "scale"_a = nb::none(), "window"_a = nb::none(), "sinks"_a = nb::none());
}

}  // namespace plait::python
