#include "plait/dlpack.hpp"

#include <dlpack/dlpack.h>

#include "dispatch/foreign_writes.hpp"
#include "dispatch/tensor.hpp"
#include "plait/creation.hpp"

namespace plait {
namespace {

using detail::fail;

/// A lent tensor, with what its description points to.
struct Loan {
  explicit Loan(const Tensor& x) : tensor(x.detach()), exposure(*detail::array_of(x).storage) {}

  Tensor tensor;
  detail::Export exposure;
  DLManagedTensorVersioned managed{};
};

void end_loan(DLManagedTensorVersioned* managed) {
  delete static_cast<Loan*>(managed->manager_ctx);
}

DLDataTypeCode type_code(DType dtype) {
  if (dtype == bool_) return kDLBool;
  if (dtype == bfloat16) return kDLBfloat;
  if (dtype == float8_e4m3fn) return kDLFloat8_e4m3fn;
  if (dtype == float8_e5m2) return kDLFloat8_e5m2;
  if (dtype.is_integer()) return dtype.kind() == Kind::signed_integer ? kDLInt : kDLUInt;
  return dtype.is_complex() ? kDLComplex : kDLFloat;
}

DType dtype_from(DLDataType type) {
  for (const DType dtype : all_dtypes) {
    if (type.code == type_code(dtype) && type.bits == 8 * dtype.itemsize() && type.lanes == 1) {
      return dtype;
    }
  }
  fail<TypeError>("from_dlpack", "no dtype has the type code ", int{type.code}, " with ",
                  int{type.bits}, " bits and ", type.lanes, " lanes");
}

Device device_from(DLDevice device) {
  if (device.device_type == kDLCPU || device.device_type == kDLCUDAHost) return {};
  if (device.device_type == kDLCUDA) return detail::text("cuda:", device.device_id);
  fail<ValueError>("from_dlpack", "the device type ", device.device_type, " is not supported");
}

}  // namespace

DLManagedTensorVersioned* to_dlpack(const Tensor& x) {
  const Device device = x.device();
  if (device.type() != "cpu" && device.type() != "cuda") {
    fail<ValueError>("to_dlpack", "tensors on ", device, " cannot be shared");
  }
  auto loan = std::make_unique<Loan>(x);
  detail::Array& array = detail::impl_of(loan->tensor).array;
  loan->managed = {.version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
                   .manager_ctx = loan.get(),
                   .deleter = end_loan,
                   .flags = 0,
                   .dl_tensor = {
                       .data = x.data(),
                       .device = {device.type() == "cpu" ? kDLCPU : kDLCUDA, device.index()},
                       .ndim = x.ndim(),
                       .dtype = {static_cast<std::uint8_t>(type_code(x.dtype())),
                                 static_cast<std::uint8_t>(8 * x.dtype().itemsize()), 1},
                       .shape = array.shape.data(),
                       .strides = array.strides.data(),
                       .byte_offset = 0,
                   }};
  return &loan.release()->managed;
}

Tensor from_dlpack(DLManagedTensorVersioned* managed) {
  if (managed == nullptr) fail<ValueError>("from_dlpack", "the pointer is null");
  if (managed->version.major != DLPACK_MAJOR_VERSION) {
    fail<ValueError>("from_dlpack", "DLPack version ", managed->version.major, " is not supported");
  }
  if (managed->deleter == end_loan) {
    // The tensor came from Plait. Sharing the storage itself lets gradients notice writes through
    // the result.
    const std::unique_ptr<Loan> loan(static_cast<Loan*>(managed->manager_ctx));
    return loan->tensor;
  }

  const DLTensor& source = managed->dl_tensor;
  const auto give_back = [managed] {
    if (managed->deleter != nullptr) managed->deleter(managed);
  };
  MemoryOptions options{.dtype = dtype_from(source.dtype), .device = device_from(source.device)};
  if (source.strides != nullptr)
    options.strides.emplace(source.strides, source.strides + source.ndim);
  const Shape shape(source.shape, source.shape + source.ndim);
  void* first = static_cast<std::byte*>(source.data) + source.byte_offset;
  if ((managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY) == 0) {
    options.deleter = give_back;
    return from_memory(first, shape, options);
  }
  Tensor writable = from_memory(first, shape, options).copy();
  detail::array_of(writable).runtime().wait_idle();
  give_back();
  return writable;
}

}  // namespace plait
