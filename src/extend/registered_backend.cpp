// A back end that hands each primitive to a user's functions, in the terms of `plait/backend.hpp`.

#include <cctype>
#include <iomanip>

#include "dispatch/devices.hpp"
#include "ir/lower.hpp"
#include "plait/backend.hpp"
#include "primitives/backend.hpp"
#include "primitives/indexing.hpp"
#include "primitives/matmul.hpp"
#include "primitives/rows.hpp"

namespace plait {
namespace detail {
namespace {

template <OutputUse use>
struct Published {
  explicit Published(const Program& source) : code(lower(source, use)) {
    for (const auto& [op, dtype, args, immediate] : code.instructions)
      program.instructions.push_back({info(op).name, dtype, args, immediate});
    for (const Code::Output& output : code.outputs)
      program.results.push_back({output.value, output.imaginary});
  }

  Code code;
  backend::Program program;
};

backend::Operand operand_of(const Array& array) {
  return {array.storage->memory(), array.dtype, array.offset, array.strides};
}

backend::Operand operand_in(const Loop& loop, std::size_t which, const Array& array) {
  backend::Operand operand{array.storage->memory(), array.dtype, array.offset, {}};
  for (int axis = 0; axis < loop.rank(); ++axis)
    operand.strides.push_back(loop.stride(axis, which));
  return operand;
}

template <OutputUse use>
backend::Map published(const Map& map, Arrays inputs, Arrays outputs) {
  const auto& [code, program] = map.program->attachment<Published<use>>();
  Loop loop = map.loop(inputs, outputs, false);
  loop.merge_axes();
  backend::Map call{program, map.scalars, loop.sizes(), {}, {}};
  // A plain copy moves its elements as integers.
  for (std::size_t i = 0; i < inputs.size(); ++i)
    call.inputs.emplace_back(operand_in(loop, i, *inputs[i])).dtype = code.inputs[i];
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    call.outputs.push_back(operand_in(loop, inputs.size() + i, *outputs[i]));
    if (use == OutputUse::stored) call.outputs[i].dtype = code.outputs[i].dtype;
  }
  return call;
}

backend::Selection published(const Selection& selection, const Array& picked, const Array& dense,
                             Arrays indices) {
  const Loop loop = selection.loop(picked, dense, indices);
  backend::Selection call{loop.sizes(),
                          operand_in(loop, Selection::picked, picked),
                          operand_in(loop, Selection::dense, dense),
                          {}};
  for (const auto& [size, stride, wrap] : selection.indexed_axes(picked)) {
    const std::size_t i = call.indices.size();
    call.indices.push_back(
        {operand_in(loop, Selection::first_index + i, *indices[i]), size, stride, wrap});
  }
  return call;
}

backend::Rows rows_of(const Array& input, const Array& output) {
  const std::int64_t length = input.shape.back();
  backend::Rows rows{input.count() / length, length, operand_of(input), operand_of(output)};
  rows.input.strides = rows.output.strides = {length, 1};
  return rows;
}

std::string_view name_of(Combine combine) { return info(opcode_of(combine)).name; }

void report(const std::optional<backend::Fault>& fault, const Primitive& primitive) {
  if (fault) fail_index(primitive.function(), fault->index, fault->size);
}

class RegisteredBackend final : public Backend {
 public:
  explicit RegisteredBackend(std::unique_ptr<const backend::Definition> definition)
      : Backend(definition->type, 0), own_(std::move(definition)) {}

  DeviceInfo info() override { return own_->info(); }
  void* allocate(std::size_t bytes) override { return own_->allocate(bytes); }
  void deallocate(void* buffer, std::size_t /*bytes*/) noexcept override {
    own_->deallocate(buffer);
  }
  void upload(const void* source, void* buffer, std::size_t offset, std::size_t bytes) override {
    own_->upload(source, buffer, offset, bytes);
  }
  void download(void* buffer, std::size_t offset, std::size_t bytes, void* destination) override {
    own_->download(buffer, offset, bytes, destination);
  }
  void wait_idle() override {
    if (own_->synchronize) own_->synchronize();
  }
  void wait_for_stream(void* /*stream*/) override { wait_idle(); }
  void wait_for_event(void* /*event*/) override { wait_idle(); }
  DType widest_float() const override { return own_->has_float64 ? float64 : float32; }
  bool has_addresses() const override { return own_->has_addresses; }

  void map(const Map& map, Arrays inputs, Arrays outputs) override {
    if (!own_->map) return Backend::map(map, inputs, outputs);
    own_->map(published<OutputUse::stored>(map, inputs, outputs));
  }

  void reduce(const Reduce& reduce, Arrays inputs, const Array& output) override {
    if (!own_->reduce) return Backend::reduce(reduce, inputs, output);
    Layout kept = Layout::row_major(reduced_shape(reduce.prologue.shape, reduce.axes, true));
    kept.offset = output.offset;
    const Array spread = output.with_layout(kept);
    own_->reduce(published<OutputUse::consumed>(reduce.prologue, inputs, std::array{&spread}),
                 name_of(reduce.combine));
  }

  void matmul(const Matmul& product, const Array& a, const Array& b, const Array& output) override {
    if (!own_->matmul) return Backend::matmul(product, a, b, output);
    const MatmulShape shape(a, b, output);
    const auto matrices = [&](std::size_t which, const Array& array, MatmulShape::Steps steps) {
      backend::Operand operand = operand_in(shape.batch, which, array);
      operand.strides = joined(operand.strides, {steps.row, steps.column});
      return operand;
    };
    own_->matmul({shape.batch.sizes(), shape.m, shape.n, shape.k,
                  matrices(MatmulShape::left, a, shape.a_steps),
                  matrices(MatmulShape::right, b, shape.b_steps),
                  matrices(MatmulShape::result, output, {shape.n, 1})});
  }

  void gather(const Gather& gather, const Array& source, Arrays indices,
              const Array& output) override {
    if (!own_->gather) return Backend::gather(gather, source, indices, output);
    report(own_->gather(published(gather.selection, source, output, indices)), gather);
  }

  void scatter(const Scatter& scatter, const Array& values, Arrays indices,
               const Array& target) override {
    if (!own_->scatter) return Backend::scatter(scatter, values, indices, target);
    report(own_->scatter(published(scatter.selection, target, values, indices),
                         scatter.combine ? name_of(*scatter.combine) : ""),
           scatter);
  }

  void scan(const Scan& scan, const Array& input, const Array& output) override {
    if (!own_->scan) return Backend::scan(scan, input, output);
    own_->scan(rows_of(input, output), name_of(scan.combine));
  }

  void sort(const Sort& sort, const Array& input, const Array& output) override {
    if (!own_->argsort) return Backend::sort(sort, input, output);
    if (sort.result == Sort::Result::positions)
      return own_->argsort(rows_of(input, output), sort.descending);
    const Array order = Array::allocate(*this, input.shape, int64, sort.function());
    own_->argsort(rows_of(input, order), sort.descending);
    Selection along_rows{input.shape, {}};
    for (int axis = 0; axis + 1 < input.rank(); ++axis) along_rows.sources.push_back(axis);
    along_rows.sources.push_back(Selection::indexed);
    gather(Gather(sort.function(), along_rows), input, std::array{&order}, output);
  }

 private:
  std::unique_ptr<const backend::Definition> own_;
};

}  // namespace
}  // namespace detail

Device register_backend(backend::Definition definition, int version) {
  using detail::fail;
  constexpr const char* function = "register_backend";
  // Before anything is read, since another version's definition may lie differently in memory.
  if (version != backend::version) {
    fail<ValueError>(function, "the back end is for version ", version, " of the interface, and ",
                     "this Plait has version ", backend::version);
  }
  const auto is_allowed = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  if (definition.type.empty() || !std::ranges::all_of(definition.type, is_allowed)) {
    fail<ValueError>(function, std::quoted(definition.type),
                     " is not letters, digits and underscores");
  }
  if (!definition.info || !definition.allocate || !definition.deallocate || !definition.upload ||
      !definition.download) {
    fail<ValueError>(function, "needs info, allocate, deallocate, upload and download");
  }
  const std::string type = definition.type;
  return detail::add_device(type, [&] {
    return new detail::RegisteredBackend(
        std::make_unique<const backend::Definition>(std::move(definition)));
  });
}

}  // namespace plait
