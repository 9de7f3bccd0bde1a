// Dtypes, devices, streams and memory.

#include "plait/runtime.hpp"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>

#include <memory>

#include "binding.hpp"
#include "options.hpp"
#include "plait/libraries.hpp"
#include "plait/products.hpp"
#include "plait/quant.hpp"

namespace plait::python {
namespace {

std::string to_repr(DType dtype) {
  const std::string name(dtype.name());
  if (dtype.id() > quant::mxfp4.id()) return "plait.DType('" + name + "')";
  return (dtype.id() >= quant::q4_0.id() ? "plait.quant." : "plait.") + name;
}

void bind_dtypes(nb::module_& m) {
  nb::class_<DType>(m, "DType", "How a tensor stores its elements.")
      .def(
          "__init__", [](NewDType self, DType named) { new (self.place) DType(named); }, "name"_a)
      .def_prop_ro("name", &DType::name)
      .def_prop_ro("itemsize", &DType::itemsize)
      .def_prop_ro("kind",
                   [](DType dtype) {
                     constexpr std::array names{"bool", "signed integer", "unsigned integer",
                                                "real floating", "complex floating"};
                     return names[static_cast<std::size_t>(dtype.kind())];
                   })
      .def(
          "__eq__",
          [](DType a, nb::handle b) {
            return nb::isinstance<DType>(b) ? a == nb::cast<DType>(b)
                                            : a.name() == to_dtype_name(b);
          },
          "other"_a.none())
      .def("__hash__", [](DType dtype) { return nb::hash(nb::cast(dtype.name())); })
      .def_prop_ro("__numpy_dtype__",
                   [](DType dtype) {
                     return nb::borrow<nb::any>(call_python(
                         nb::module_::import_("plait._dtypes").attr("to_numpy"), dtype.name()));
                   })
      .def("__str__", &DType::name)
      .def("__repr__", to_repr)
      .def("__getstate__", &DType::name)
      .def("__setstate__",
           [](NewDType self, std::string_view name) { new (self.place) DType(name); });
  for (const DType dtype : all_dtypes) {
    // `plait/__init__.py` renames it, so that the stubs' own `bool` stays Python's.
    const std::string name(dtype == bool_ ? "bool_" : dtype.name());
    m.attr(name.c_str()) = nb::cast(shared(dtype), nb::rv_policy::reference);
  }

  nb::class_<FloatInfo>(m, "FloatInfo", docstring(m, "FloatInfo"))
      .def_ro("bits", &FloatInfo::bits)
      .def_ro("eps", &FloatInfo::eps)
      .def_ro("max", &FloatInfo::max)
      .def_ro("min", &FloatInfo::min)
      .def_ro("smallest_normal", &FloatInfo::smallest_normal)
      .def_ro("dtype", &FloatInfo::dtype);
  nb::class_<IntegerInfo>(m, "IntegerInfo", docstring(m, "IntegerInfo"))
      .def_ro("bits", &IntegerInfo::bits)
      .def_ro("max", &IntegerInfo::max)
      .def_ro("min", &IntegerInfo::min)
      .def_ro("dtype", &IntegerInfo::dtype);
  m.def("_finfo", finfo).def("_iinfo", iinfo).def("_can_cast", can_cast);
  m.def(
      "_result_type", [](DType a, DType b) { return shared(result_type(a, b)); },
      nb::rv_policy::reference);
}

void bind_devices(nb::module_& m) {
  const auto equals = [](Device device, nb::handle other) {
    if (nb::isinstance<Device>(other)) return device == nb::cast<Device>(other);
    if (!nb::isinstance<nb::str>(other)) return false;
    const auto name = nb::cast<std::string>(other);
    return name == device.name() || name == device.name() + ":0";
  };
  nb::class_<Device>(m, "Device", docstring(m, "Device"))
      .def(nb::init<std::string_view>(), "name"_a)
      .def_prop_ro("type", &Device::type)
      .def_prop_ro("index", &Device::index)
      .def("__eq__", equals, "other"_a.none())
      .def("__hash__", [](Device device) { return nb::hash(nb::cast(device.name())); })
      .def("__str__", &Device::name)
      .def("__repr__", [](Device device) { return "Device('" + device.name() + "')"; })
      .def("__getstate__", &Device::name)
      .def("__setstate__", [](Device* self, std::string_view name) { new (self) Device(name); });
  nb::class_<DeviceInfo>(m, "DeviceInfo", docstring(m, "DeviceInfo"))
      .def_ro("name", &DeviceInfo::name)
      .def_ro("capability", &DeviceInfo::capability)
      .def_ro("free_memory", &DeviceInfo::free_memory)
      .def_ro("total_memory", &DeviceInfo::total_memory);
  nb::class_<MemoryStats>(m, "MemoryStats", docstring(m, "MemoryStats"))
      .def_ro("live_bytes", &MemoryStats::live_bytes)
      .def_ro("peak_bytes", &MemoryStats::peak_bytes)
      .def_ro("cached_bytes", &MemoryStats::cached_bytes)
      .def_ro("total_bytes", &MemoryStats::total_bytes)
      .def_ro("allocations", &MemoryStats::allocations)
      .def_ro("live_allocations", &MemoryStats::live_allocations);

  const auto def_for_device = [&](const char* name, auto function) {
    def(
        m, name,
        [function](const DeviceArgument& device) { return function(resolve_or_cpu(device)); },
        "device"_a = nb::none());
  };
  def_for_device("device_info", device_info);
  def_for_device("synchronize", synchronize);
  def_for_device("memory_stats", memory_stats);
  def_for_device("reset_memory_stats", reset_memory_stats);
  def(
      m, "empty_cache",
      [](const DeviceArgument& device) { device ? empty_cache(*resolve(device)) : empty_cache(); },
      "device"_a = nb::none());
  def(
      m, "set_memory_limit",
      [](optional<int64_t> bytes, const DeviceArgument& device) {
        set_memory_limit(bytes, resolve_or_cpu(device));
      },
      "bytes"_a.none(), "device"_a = nb::none());
  def(m, "set_deterministic", set_deterministic, "enabled"_a);
  def(m, "is_deterministic", is_deterministic);
  def(m, "devices", spread<1>(devices), nb::kw_only(), "software"_a = false);
  def(m, "add_library_folder", add_library_folder, "folder"_a);
  def(m, "loaded_libraries", loaded_libraries);
  def(m, "set_num_threads", set_num_threads, "count"_a);
  def(m, "get_num_threads", get_num_threads);
  def(m, "set_matmul_precision", set_matmul_precision, "precision"_a);
}

/// The `with` blocks of streams that this thread is inside.
std::vector<std::unique_ptr<StreamScope>>& entered_streams() {
  thread_local std::vector<std::unique_ptr<StreamScope>> scopes;
  return scopes;
}

void bind_streams(nb::module_& m) {
  nb::class_<Stream> stream(m, "Stream", docstring(m, "Stream"));
  stream
      .def(
          "__init__",
          [](Stream* self, const DeviceArgument& device) {
            new (self) Stream(resolve_or_cpu(device));
          },
          "device"_a)
      .def_static(
          "current",
          [](const DeviceArgument& device) { return Stream::current(resolve_or_cpu(device)); },
          "device"_a, docstring(stream, "current"))
      .def_static(
          "wrap",
          [](std::uintptr_t handle, const DeviceArgument& device) {
            return Stream::wrap(reinterpret_cast<void*>(handle), resolve_or_cpu(device));
          },
          "handle"_a, "device"_a, docstring(stream, "wrap"))
      .def_prop_ro("device", &Stream::device)
      .def_prop_ro(
          "native_handle",
          [](const Stream& self) { return reinterpret_cast<std::uintptr_t>(self.native_handle()); })
      .def(
          "__eq__",
          [](const Stream& a, nb::handle b) {
            return nb::isinstance<Stream>(b) && a == nb::cast<Stream>(b);
          },
          "other"_a.none())
      .def("__enter__",
           [](const Stream& self) {
             entered_streams().push_back(std::make_unique<StreamScope>(self));
             return self;
           })
      .def(
          "__exit__",
          [](const Stream& /*self*/, const nb::args& /*error*/) {
            if (!entered_streams().empty()) entered_streams().pop_back();
          },
          nb::sig("def __exit__(self, *error: object) -> None"));
  def(stream, "synchronize", &Stream::synchronize);

  nb::class_<Event> event(m, "Event", docstring(m, "Event"));
  event.def(
      "__init__",
      [](Event* self, const DeviceArgument& device) { new (self) Event(resolve_or_cpu(device)); },
      "device"_a);
  def(
      event, "record",
      [](const Event& self, const optional<Stream>& on) { on ? self.record(*on) : self.record(); },
      "stream"_a = nb::none());
  def(
      event, "wait",
      [](const Event& self, const optional<Stream>& on) { on ? self.wait(*on) : self.wait(); },
      "stream"_a = nb::none());
  def(event, "synchronize", &Event::synchronize);
}

}  // namespace

void bind_runtime(nb::module_& m) {
  bind_dtypes(m);
  bind_devices(m);
  bind_streams(m);
}

}  // namespace plait::python
