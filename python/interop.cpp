// Nested lists, foreign memory and DLPack capsules. `plait/_interop.py` builds `asarray` on these.

#include <dlpack/dlpack.h>
#include <nanobind/stl/pair.h>

#include <memory>
#include <tuple>
#include <utility>

#include "binding.hpp"
#include "plait/creation.hpp"
#include "plait/dlpack.hpp"
#include "plait/runtime.hpp"

namespace plait::python {
namespace {

using Pair = std::pair<int, int>;

bool is_list(nb::handle object) {
  return nb::isinstance<nb::list>(object) || nb::isinstance<nb::tuple>(object);
}

/// Returns false on reaching something that is neither a list nor a number.
bool collect(nb::handle object, const Shape& shape, std::size_t axis,
             std::vector<Scalar>& numbers) {
  const optional<Scalar> number = is_list(object) ? std::nullopt : to_scalar(object);
  if (!number && !is_list(object)) return false;
  const bool fits = number ? axis == shape.size()
                           : axis < shape.size() && std::cmp_equal(nb::len(object), shape[axis]);
  if (!fits) throw ValueError("asarray: the lists are ragged at depth " + std::to_string(axis));
  if (number) {
    numbers.push_back(*number);
    return true;
  }
  for (const nb::handle item : object) {
    if (!collect(item, shape, axis + 1, numbers)) return false;
  }
  return true;
}

optional<Tensor> from_lists(nb::handle object, optional<DType> dtype,
                            const DeviceArgument& device) {
  Shape shape;
  nb::object first = nb::borrow(object);
  while (is_list(first)) {
    if (shape.size() == max_rank)
      throw ValueError("asarray: the lists are nested more than 16 deep");
    shape.push_back(static_cast<int64_t>(nb::len(first)));
    first = shape.back() > 0 ? nb::object(first[0]) : nb::object(nb::int_(0));
  }
  std::vector<Scalar> numbers;
  if (!to_scalar(first) || !collect(object, shape, 0, numbers)) return std::nullopt;
  return asarray(NestedList(shape, std::move(numbers)), {dtype, resolve(device)});
}

Tensor from_address(std::uintptr_t address, const Shape& shape, const Strides& strides, DType dtype,
                    nb::handle owner) {
  const auto release = [owner] { drop_reference(owner); };
  void* pointer = reinterpret_cast<void*>(address);
  Tensor x = from_memory(pointer, shape, {.dtype = dtype, .strides = strides, .deleter = release});
  owner.inc_ref();
  return x;
}

/// A capsule's name before and after its consumer takes it.
template <class Managed>
constexpr std::array capsule_names =
    std::is_same_v<Managed, DLManagedTensor>
        ? std::array{"dltensor", "used_dltensor"}
        : std::array{"dltensor_versioned", "used_dltensor_versioned"};

template <class Managed>
nb::capsule to_capsule(Managed* managed) {
  const auto drop_if_unused = [](PyObject* capsule) {
    if (PyCapsule_IsValid(capsule, capsule_names<Managed>[0]) == 0) return;
    auto* unused = static_cast<Managed*>(PyCapsule_GetPointer(capsule, capsule_names<Managed>[0]));
    unused->deleter(unused);
  };
  return nb::steal<nb::capsule>(PyCapsule_New(managed, capsule_names<Managed>[0], drop_if_unused));
}

/// The same tensor under the other of DLPack's two headers. Deleting it deletes the original.
template <class To, class From>
To* rewrap(From* original) {
  auto* wrapper = new To{};
  if constexpr (std::is_same_v<To, DLManagedTensorVersioned>)
    wrapper->version = {DLPACK_MAJOR_VERSION, 0};
  wrapper->dl_tensor = original->dl_tensor;
  wrapper->manager_ctx = original;
  wrapper->deleter = [](To* self) {
    auto* inner = static_cast<From*>(self->manager_ctx);
    if (inner->deleter != nullptr) inner->deleter(inner);
    delete self;
  };
  return wrapper;
}

Pair dlpack_device(const Tensor& x) {
  const std::string_view type = x.device().type();
  return {type == "cpu" ? kDLCPU : type == "cuda" ? kDLCUDA : kDLWebGPU, x.device().index()};
}

bool has_reversed_axis(const Tensor& x) {
  for (int axis = 0; axis < x.ndim(); ++axis) {
    if (x.strides()[axis] < 0 && x.shape(axis) > 1) return x.size() > 0;
  }
  return false;
}

nb::capsule export_capsule(Tensor x, optional<std::intptr_t> stream, optional<Pair> max_version,
                           optional<Pair> dl_device, optional<bool> copy) {
  if (records_gradient(x)) throw nb::buffer_error(would_lose_gradient("__dlpack__").c_str());
  const bool moves = dl_device && *dl_device != dlpack_device(x);
  if (moves && (copy == false || (dl_device->first != kDLCPU && dl_device->first != kDLCUDA))) {
    throw nb::buffer_error("__dlpack__: the tensor cannot be shared on that device");
  }
  if (!moves && dlpack_device(x).first == kDLWebGPU) {
    throw nb::buffer_error(
        "__dlpack__: this device's memory cannot be shared; ask for a copy with device=\"cpu\"");
  }
  // PyTorch ends the process if it is given a negative stride.
  const bool is_reversed = has_reversed_axis(x);
  if (is_reversed && copy == false)
    throw nb::buffer_error("__dlpack__: a view with negative strides needs a copy");
  const bool copies = moves || is_reversed || copy == true;
  if (moves) {
    x = x.to_device(dl_device->first == kDLCPU ? "cpu"
                                               : "cuda:" + std::to_string(dl_device->second));
  } else if (copies) {
    x = x.copy();
  }
  DLManagedTensorVersioned* managed = to_dlpack(x);
  if (copies) managed->flags |= DLPACK_FLAG_BITMASK_IS_COPIED;
  // Those that are still negative never count.
  for (int64_t& stride : std::span(managed->dl_tensor.strides, x.ndim())) stride = std::abs(stride);
  nb::capsule capsule = max_version && max_version->first >= 1
                            ? to_capsule(managed)
                            : to_capsule(rewrap<DLManagedTensor>(managed));
  // This comes last, since exporting may hash the tensor on our stream.
  // The consumer's stream waits for ours. The protocol numbers the default stream 1, and none -1.
  if (x.device().type() == "cuda" && stream != -1) {
    const std::intptr_t handle = stream.value_or(1) == 1 ? 0 : *stream;
    const Stream consumer = Stream::wrap(reinterpret_cast<void*>(handle), x.device());
    const Event ready(x.device());
    ready.record();
    ready.wait(consumer);
  }
  return capsule;
}

Tensor import_capsule(const nb::capsule& capsule, bool must_share) {
  constexpr auto versioned = capsule_names<DLManagedTensorVersioned>;
  constexpr auto legacy = capsule_names<DLManagedTensor>;
  if (PyCapsule_IsValid(capsule.ptr(), versioned[0]) != 0) {
    auto* managed = static_cast<DLManagedTensorVersioned*>(capsule.data());
    if (must_share && (managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0) {
      throw nb::buffer_error(
          "from_dlpack: read-only memory needs a copy, since tensors are writable");
    }
    Tensor x = from_dlpack(managed);
    PyCapsule_SetName(capsule.ptr(), versioned[1]);
    return x;
  }
  if (PyCapsule_IsValid(capsule.ptr(), legacy[0]) == 0) {
    throw ValueError("from_dlpack: the capsule is not DLPack's, or has been used");
  }
  std::unique_ptr<DLManagedTensorVersioned> wrapper(
      rewrap<DLManagedTensorVersioned>(static_cast<DLManagedTensor*>(capsule.data())));
  Tensor x = from_dlpack(wrapper.get());
  std::ignore = wrapper.release();
  PyCapsule_SetName(capsule.ptr(), legacy[1]);
  return x;
}

}  // namespace

void bind_interop(nb::module_& m, TensorClass& tensor) {
  m.def("_from_lists", from_lists, "obj"_a.none(), "dtype"_a.none(), "device"_a.none());
  m.def("_from_address", from_address);
  m.def("_from_capsule", import_capsule);
  m.def("_to_capsule", [](const Tensor& x) { return to_capsule(to_dlpack(x)); });

  tensor.def("__dlpack_device__", dlpack_device)
      .def("__dlpack__", export_capsule, nb::kw_only(), "stream"_a = nb::none(),
           "max_version"_a = nb::none(), "dl_device"_a = nb::none(), "copy"_a = nb::none())
      .def(
          "__array__",
          [](const Tensor& x, nb::handle dtype, optional<bool> copy) {
            if (records_gradient(x)) throw TypeError(would_lose_gradient("numpy.asarray"));
            return nb::borrow<nb::any>(call_python(
                nb::module_::import_("plait._interop").attr("to_numpy"), x, dtype, copy));
          },
          "dtype"_a = nb::none(), "copy"_a = nb::none());
  tensor.def(
      "__array_namespace__",
      [](const Tensor& /*x*/, const optional<std::string>& api_version) {
        return nb::borrow<nb::any>(
            call_python(nb::module_::import_("plait._inspection").attr("namespace"), api_version));
      },
      nb::kw_only(), "api_version"_a = nb::none());
  // This makes NumPy's operators defer to the tensor's, so the gradient is kept.
  tensor.attr("__array_priority__") = 1000;
}

}  // namespace plait::python
