// The transforms over flat lists. `plait/_transforms.py` adds nested arguments.

#include <nanobind/stl/function.h>
#include <nanobind/stl/pair.h>

#include "binding.hpp"
#include "plait/fuse.hpp"

namespace plait::python {

void bind_transforms(nb::module_& m) {
  using OpenGradMode = optional<GradMode>;
  struct Scope {
    OpenGradMode mode;
  };
  nb::class_<Scope>(m, "_GradMode")
      .def("__init__", [](Scope* self, bool enabled) { new (self) Scope{OpenGradMode(enabled)}; })
      .def("close", [](Scope& self) { self.mode.reset(); });
  def(m, "is_grad_enabled", is_grad_enabled);

  nb::class_<Fused> fused(m, "_Fused");
  fused.def(nb::init<Function>());
  def(fused, "__call__", &Fused::operator());

  def(m, "_vjp", [](const Function& f, const Tensors& primals) {
    VjpResult result = vjp(f, primals);
    return std::pair(std::move(result.out), std::move(result.pullback));
  });
  def(m, "_jvp", [](const Function& f, const Tensors& primals, const Tensors& tangents) {
    JvpResult result = jvp(f, primals, tangents);
    return std::pair(std::move(result.out), std::move(result.tangent));
  });
}

}  // namespace plait::python
