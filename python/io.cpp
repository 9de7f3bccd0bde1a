#include "plait/io.hpp"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>

#include "binding.hpp"

namespace plait::python {

void bind_io(nb::module_& parent) {
  nb::module_ m = parent.def_submodule("io");
  def(m, "save", io::save, "path"_a, "data"_a);
  m.def(
      "load",
      [](const std::filesystem::path& path, const DeviceArgument& device) {
        return io::load_tensors(path, resolve_or_cpu(device));
      },
      "path"_a, "device"_a = "cpu", nb::call_guard<nb::gil_scoped_release>(),
      docstring(m, "load_tensors"));
}

}  // namespace plait::python
