#include "plait/io.hpp"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>

#include "binding.hpp"
#include "metadata.hpp"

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
using Values = nb::typed<nb::mapping, nb::str, nb::any>;
using Names = nb::typed<nb::iterable, nb::str>;

io::Metadata to_metadata(const Values& values) {
  io::Metadata metadata;
  for (const nb::handle item : values.items()) {
    std::string key;
    if (!nb::try_cast(item[0], key)) {
      throw TypeError(std::string("save: a key of the metadata must be text, not ") +
                      nb::repr(item[0]).c_str());
    }
    metadata[key] = MetadataFromPython(key).convert(item[1]);
  }
  return metadata;
}

std::vector<std::string> to_names(const Names& given) {
  // A string would pass for the names of its letters.
  if (nb::isinstance<nb::str>(given)) throw TypeError("load: names is a string; pass [name]");
  std::vector<std::string> names;
  for (const nb::handle name : given) {
    if (nb::try_cast(name, names.emplace_back())) continue;
    throw TypeError(std::string("load: a name must be text, not ") + nb::repr(name).c_str());
  }
  return names;
}

void save(const std::filesystem::path& path, const Content& data, optional<int64_t> max_shard_size,
          const optional<Values>& metadata, bool compress) {
  const io::SaveOptions options{max_shard_size, metadata ? to_metadata(*metadata) : io::Metadata(),
                                compress};
  const GilRelease unlocked;
  if (const auto* x = std::get_if<Tensor>(&data)) return io::save(path, *x, options);
  if (const auto* a = std::get_if<sparse::SparseMatrix>(&data)) return io::save(path, *a, options);
  io::save_ordered(path, std::get<TensorDict>(data).items, options);
}

Content read_content(const std::filesystem::path& path, const DeviceArgument& device,
                     const io::LoadOptions& options) {
  const GilRelease unlocked;
  // With names, `load_tensor` says that the format has none.
  if (!options.names && io::holds_sparse(path))
    return io::load_sparse(path, resolve_or_cpu(device));
  const io::Format format = io::format_of(path);
  if (format == io::Format::npy || format == io::Format::mtx || format == io::Format::gzipped_mtx)
    return io::load_tensor(path, resolve_or_cpu(device), options);
  return TensorDict{io::load_ordered(path, resolve_or_cpu(device), options)};
}

// The result's type depends on the path's value, so a union would make every caller cast.
nb::any load(const std::filesystem::path& path, const DeviceArgument& device,
             const optional<Names>& names, bool mmap) {
  const io::LoadOptions options{names ? optional(to_names(*names)) : std::nullopt, mmap};
  return nb::borrow<nb::any>(nb::cast(read_content(path, device, options)));
}

template <class Result>
Result read_unlocked(Result (*read)(const std::filesystem::path&),
                     const std::filesystem::path& path) {
  const GilRelease unlocked;
  return read(path);
}

nb::any describe(const std::filesystem::path& path) {
  const io::Description description = read_unlocked(io::describe, path);
  if (io::format_of(path) == io::Format::npy)
    return nb::borrow<nb::any>(nb::cast(description.front().second));
  const nb::dict by_name;
  for (const auto& [name, info] : description) by_name[nb::cast(name)] = info;
  return nb::borrow<nb::any>(by_name);
}

nb::typed<nb::dict, nb::str, nb::any> read_metadata(const std::filesystem::path& path) {
  nb::dict values;
  for (const auto& [key, value] : read_unlocked(io::metadata, path))
    values[nb::cast(key)] = MetadataToPython()(value);
  return values;
}

void bind_tensor_info(nb::module_& area) {
  using io::TensorInfo;
  nb::class_<TensorInfo>(area, "TensorInfo", docstring(area, "TensorInfo"))
      .def_ro("shape", &TensorInfo::shape)
      .def_prop_ro(
          "dtype",
          [](const TensorInfo& info) {
            return info.dtype ? optional(shared(*info.dtype)) : std::nullopt;
          },
          nb::rv_policy::reference,
          "The dtype that it loads as, or None if Plait cannot decode it.")
      .def_ro("stored_as", &TensorInfo::stored_as, "The file's own name for its type.")
      .def(
          "__eq__",
          [](const TensorInfo& a, nb::handle b) {
            return nb::isinstance<TensorInfo>(b) && a == nb::cast<const TensorInfo&>(b);
          },
          "other"_a.none())
      .def("__repr__", [](const TensorInfo& info) {
        return nb::str("TensorInfo(shape={}, dtype={!r}, stored_as={!r})")
            .format(info.shape, info.dtype, info.stored_as);
      });
}

}  // namespace

void bind_io(nb::module_& m) {
  nb::module_ area = m.def_submodule("io");
  bind_tensor_info(area);
  area.def("save", save, "path"_a, "data"_a, nb::kw_only(), "max_shard_size"_a = nb::none(),
           "metadata"_a = nb::none(), "compress"_a = false, docstring(area, "save"));
  area.def(
      "load", load, "path"_a, "device"_a = "cpu", "names"_a = nb::none(), "mmap"_a = false,
      "Reads a tensor from `.npy`; a sparse or dense matrix from `.mtx` or `.mtx.gz`; or a dict\n"
      "of tensors from `.npz`, `.gguf`, `.safetensors` or `.safetensors.index.json`, onto\n"
      "`device`. With `names` only those are read. With `mmap`, CPU tensors lie in a private\n"
      "mapping of the file: only what is touched is read, and writes never reach the file.\n"
      "Raises ValueError for an unknown extension, a damaged file, a missing name or a dtype\n"
      "that Plait lacks in a tensor that is asked for, and OSError.");
  area.def("describe", describe, "path"_a,
           "A dict with the `TensorInfo` of each tensor in an `.npz`, GGUF or safetensors file or\n"
           "its shards, or the one of an `.npy`, from the headers alone. Raises ValueError for\n"
           "another format or a damaged file, and OSError.");
  area.def("metadata", read_metadata, "path"_a, docstring(area, "metadata"));
}

}  // namespace plait::python
