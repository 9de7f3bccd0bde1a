#pragma once

// Primitives that only move elements. They run as copies, so back ends have no kernels for them.

#include "primitives/primitive.hpp"

namespace plait::detail {

/// Part of the input. A *region* is the layout that a view would have if its input were contiguous.
/// Every slice, permutation, reshape and broadcast is one, so they share one derivative. Eager
/// views alias their input, and only put this on the tape.
struct View final : PrimitiveBase<View> {
  explicit View(Layout part) : PrimitiveBase("view"), region(std::move(part)) {}

  const char* name() const override { return "View"; }
  bool operator==(const View&) const = default;
  void infer(Arrays inputs, std::size_t which, Array& output) const override;
  void run(Backend& backend, Arrays inputs, Arrays outputs) const override;

  Layout region;
};

/// The first input with a region replaced by the second, which has the region's shape.
struct Overwrite final : PrimitiveBase<Overwrite> {
  Overwrite(const char* function, Layout part) : PrimitiveBase(function), region(std::move(part)) {}

  const char* name() const override { return "Overwrite"; }
  bool operator==(const Overwrite&) const = default;
  void infer(Arrays inputs, std::size_t which, Array& output) const override;
  void run(Backend& backend, Arrays inputs, Arrays outputs) const override;

  Layout region;
};

/// The inputs, of one dtype, joined along an axis.
struct Concat final : PrimitiveBase<Concat> {
  Concat(const char* function, int along) : PrimitiveBase(function), axis(along) {}

  const char* name() const override { return "Concat"; }
  bool operator==(const Concat&) const = default;
  void infer(Arrays inputs, std::size_t which, Array& output) const override;
  void run(Backend& backend, Arrays inputs, Arrays outputs) const override;

  int axis;
};

/// A contiguous input copied to another device.
struct Transfer final : PrimitiveBase<Transfer> {
  Transfer(Device from, Device to) : PrimitiveBase("to_device"), source(from), destination(to) {}

  const char* name() const override { return "Transfer"; }
  bool operator==(const Transfer&) const = default;
  std::optional<Device> target_device() const override { return destination; }
  void infer(Arrays inputs, std::size_t which, Array& output) const override;
  void run(Backend& backend, Arrays inputs, Arrays outputs) const override;

  Device source;
  Device destination;
  bool non_blocking = false;
};

/// Copies a contiguous array to host memory. Waits, and throws what the device has deferred.
void download(const Array& source, void* destination);
/// Fills a contiguous array from host memory.
void upload(const void* source, const Array& destination);

}  // namespace plait::detail
