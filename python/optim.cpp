// The optimizers, which `plait/optim` gives their groups as dicts, and the schedules.

#include "plait/optim.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>

#include "options.hpp"
#include "plait/schedules.hpp"

namespace plait::python {
namespace {

using optim::Optimizer;
using optim::Parameters;

/// An optimizer with these options for its first group, and the method that adds another.
template <class Kind, class Options, std::size_t Count, class... Names>
nb::class_<Kind, Optimizer> def_optimizer(nb::module_& m, const char* name, Names... options) {
  nb::class_<Kind, Optimizer> kind(m, name);
  kind.def("__init__", spread<Count>(+[](Kind* self, const Parameters& params, const Options& own) {
             new (self) Kind(params, own);
           }),
           "params"_a, options...);
  if constexpr (!std::same_as<Kind, optim::LBFGS>) {
    kind.def("add_param_group",
             spread<Count>(+[](Kind& self, const Parameters& params, const Options& own) {
               self.add_param_group(params, own);
             }),
             "params"_a, options...);
  }
  return kind;
}

void bind_optimizer_kinds(nb::module_& m) {
  using namespace optim;
  const auto lr = "lr"_a;
  const auto decay = "weight_decay"_a;
  def_optimizer<SGD, SGDOptions, 6>(m, "SGD", lr, "momentum"_a, "dampening"_a, decay, "nesterov"_a,
                                    "maximize"_a);
  def_optimizer<Adam, AdamOptions, 6>(m, "Adam", lr, "betas"_a, "eps"_a, decay, "amsgrad"_a,
                                      "maximize"_a);
  def_optimizer<AdamW, AdamWOptions, 4>(m, "AdamW", lr, "betas"_a, "eps"_a, decay);
  def_optimizer<Muon, MuonOptions, 9>(m, "Muon", lr, decay, "momentum"_a, "nesterov"_a,
                                      "ns_coefficients"_a, "eps"_a, "ns_steps"_a, "adjust_lr_fn"_a,
                                      "ns_dtype"_a);
  def_optimizer<LBFGS, LBFGSOptions, 7>(m, "LBFGS", lr, "max_iter"_a, "max_eval"_a.none(),
                                        "tolerance_grad"_a, "tolerance_change"_a, "history_size"_a,
                                        "line_search_fn"_a.none())
      .def("iterate", [](LBFGS& self, const nb::typed<nb::callable, Tensor()>& given) {
        const Callable closure(given);
        const GilRelease unlocked;
        return self.step([&] { return closure.call<Tensor>(); });
      });
}

struct Schedule {
  optim::schedules::Schedule rate_at;
};

void bind_schedules(nb::module_ m) {
  using namespace optim;
  nb::class_<Schedule>(m, "Schedule", "The learning rate as a function of the step, from 0 on.")
      .def(
          "__call__", [](const Schedule& self, int64_t step) { return self.rate_at(step); },
          "step"_a);
  for (const auto& [name, make] :
       {std::pair("linear", &schedules::linear), {"cosine", &schedules::cosine}}) {
    def(
        m, name,
        [make](double start, int64_t steps, double end) {
          return Schedule{make(start, steps, {end})};
        },
        "start"_a, "steps"_a, "end"_a = 0.0);
  }
  def(
      m, "step",
      [](double start, int64_t size, double gamma) {
        return Schedule{schedules::step(start, size, {gamma})};
      },
      "start"_a, "step_size"_a, "gamma"_a = schedules::StepDecayOptions().gamma);
  def(
      m, "warmup",
      [](const Schedule& then, int64_t steps) {
        return Schedule{schedules::warmup(then.rate_at, steps)};
      },
      "schedule"_a, "steps"_a);
}

}  // namespace

void bind_optim(nb::module_& parent) {
  nb::module_ m = parent.def_submodule("optim");
  nb::class_<Parameters>(m, "Parameters")
      .def("__init__", [](Parameters* self, const ParameterList& tensors,
                          std::vector<std::string> names, const std::string& function) {
        new (self) Parameters(to_tensors(tensors, function));
        self->names = std::move(names);
      });
  nb::class_<Optimizer>(m, "Optimizer")
      .def("lr", &Optimizer::lr)
      .def("set_lr", &Optimizer::set_lr)
      .def("set_group_lr", &Optimizer::set_group_lr)
      .def(
          "step", [](Optimizer& self, bool skips) { return self.step({skips}); }, Unlocked())
      .def("zero_grad", &Optimizer::zero_grad, Unlocked())
      .def("state_dict", &Optimizer::state_dict, Unlocked())
      .def("load_state_dict", &Optimizer::load_state_dict, Unlocked());
  bind_optimizer_kinds(m);
  m.def(
      "clip_grad_norm",
      [](const ParameterList& params, double max_norm) {
        const std::vector<Tensor> tensors = to_tensors(params, "clip_grad_norm");
        const GilRelease unlocked;
        return optim::clip_grad_norm(tensors, max_norm);
      },
      "params"_a, "max_norm"_a, docstring(m, "clip_grad_norm"));
  bind_schedules(parent.def_submodule("_schedules"));
}

}  // namespace plait::python
