#include "plait/io.hpp"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>

#include "binding.hpp"

namespace plait::python {
namespace {

/// A dict of tensors, in its order.
struct TensorDict {
  io::OrderedTensors items;
};

}  // namespace
}  // namespace plait::python

template <>
struct nanobind::detail::type_caster<plait::python::TensorDict> {
  NB_TYPE_CASTER(plait::python::TensorDict, make_caster<plait::io::NamedTensors>::Name)

  bool from_python(handle source, std::uint8_t flags, cleanup_list* cleanup) noexcept {
    const object items = steal(PyMapping_Items(source.ptr()));
    PyErr_Clear();
    make_caster<plait::io::OrderedTensors> list;
    if (!items.is_valid() || !list.from_python(items, flags, cleanup)) return false;
    value.items = std::move(list.value);
    return true;
  }

  static handle from_cpp(const Value& tensors, rv_policy /*policy*/,
                         cleanup_list* cleanup) noexcept {
    const object items = steal(
        make_caster<plait::io::OrderedTensors>::from_cpp(tensors.items, rv_policy::copy, cleanup));
    if (!items.is_valid()) return {};
    return PyObject_CallFunctionObjArgs(reinterpret_cast<PyObject*>(&PyDict_Type), items.ptr(),
                                        nullptr);
  }
};

namespace plait::python {
namespace {

using Content = std::variant<Tensor, TensorDict, sparse::SparseMatrix>;
using Metadata = decltype(io::SaveOptions::metadata);

void save(const std::filesystem::path& path, const Content& data, optional<int64_t> max_shard_size,
          const optional<Metadata>& metadata, bool compress) {
  const io::SaveOptions options{max_shard_size, metadata.value_or(Metadata()), compress};
  if (const auto* x = std::get_if<Tensor>(&data)) return io::save(path, *x, options);
  if (const auto* a = std::get_if<sparse::SparseMatrix>(&data)) return io::save(path, *a, options);
  io::save_ordered(path, std::get<TensorDict>(data).items, options);
}

Content read_content(const std::filesystem::path& path, const DeviceArgument& device) {
  const GilRelease unlocked;
  if (io::holds_sparse(path)) return io::load_sparse(path, resolve_or_cpu(device));
  const io::Format format = io::format_of(path);
  if (format == io::Format::npy || format == io::Format::mtx || format == io::Format::gzipped_mtx)
    return io::load_tensor(path, resolve_or_cpu(device));
  return TensorDict{io::load_ordered(path, resolve_or_cpu(device))};
}

// The result's type depends on the path's value, so a union would make every caller cast.
nb::any load(const std::filesystem::path& path, const DeviceArgument& device) {
  return nb::borrow<nb::any>(nb::cast(read_content(path, device)));
}

}  // namespace

void bind_io(nb::module_& m) {
  nb::module_ area = m.def_submodule("io");
  def(area, "save", save, "path"_a, "data"_a, nb::kw_only(), "max_shard_size"_a = nb::none(),
      "metadata"_a = nb::none(), "compress"_a = false);
  area.def(
      "load", load, "path"_a, "device"_a = "cpu",
      "Reads a tensor from `.npy`; a sparse or dense matrix from `.mtx` or `.mtx.gz`; or a dict\n"
      "of tensors from `.npz`, `.safetensors` or `.safetensors.index.json`, onto `device`.\n"
      "Raises ValueError for an unknown extension, a damaged file or a dtype that Plait lacks,\n"
      "and OSError.");
}

}  // namespace plait::python
