#include "random/draw.hpp"

#include "plait/manipulation.hpp"
#include "primitives/backend.hpp"
#include "random/generator.hpp"

namespace plait::detail {
namespace {

/// A sampler's first three arguments: Philox's state, or the two words of each element's block.
using BlockSource = std::array<Parameter, 3>;

/// A block for each element of `shape`. The generator also moves past `unused` more.
BlockSource take_blocks(const Shape& shape, const Draw& request, std::int64_t unused = 0) {
  GeneratorState& state = GeneratorState::of(request.generator);
  const std::int64_t count = element_count(shape) + unused;
  if (state.engine == Engine::philox) {
    const HostInput start = state.take(2 * count, request.device);
    return {word_of(start, 0), word_of(start, 1), word_of(start, 2)};
  }
  const Tensor words = state.next_words(2 * count, request.device, request.function);
  const Tensors halves =
      unstack(narrow(words.reshape({count, 2}), 0, 0, count - unused), {.axis = 1});
  return {halves[0].reshape(shape), halves[1].reshape(shape), Scalar(0)};
}

MapCall bind_blocks(const Formula& formula, const BlockSource& source,
                    const std::vector<Argument>& parameters) {
  std::vector<Argument> arguments(source.begin(), source.end());
  arguments.insert(arguments.end(), parameters.begin(), parameters.end());
  return formula.bind_all(arguments);
}

bool suits(DType dtype, Outcome outcome) {
  if (dtype.is_floating()) return outcome != Outcome::integers;
  if (dtype.is_integer()) return outcome != Outcome::floats;
  return dtype == bool_ && outcome == Outcome::counts_or_booleans;
}

void check_parameter(const Tensor& x, const Draw& request, Outcome outcome) {
  if (x.dtype().is_complex()) {
    fail<TypeError>(request.function, "not defined for a parameter of ", x.dtype());
  }
  if (x.device() != request.device) {
    fail<ValueError>(request.function, "a parameter is on ", x.device(), " and the draw on ",
                     request.device, "; move it with to_device");
  }
  if (outcome != Outcome::floats && request.dtype.is_floating() && is_tracked({&x})) {
    fail<ValueError>(request.function, "counts have no gradient, but a parameter requires one; ",
                     "detach it, or draw integers");
  }
}

}  // namespace

DType Draw::wide() const { return widest_float(device); }

Draw resolve(const random::DrawOptions& options, std::initializer_list<Given> parameters,
             Outcome outcome, const char* function) {
  Shape shape;
  std::optional<DType> floats;
  std::optional<Device> device = options.device;
  for (const auto& [x, own_axes] : parameters) {
    if (x == nullptr) continue;
    broadcast_with(shape, sublist(x->shape(), 0, x->ndim() - own_axes), function);
    if (x->dtype().is_floating()) floats = result_type(floats.value_or(x->dtype()), x->dtype());
    if (!device) device = x->device();
  }
  const Device place = device.value_or(Device());
  Draw request{
      options.shape.value_or(shape),
      options.dtype.value_or(outcome == Outcome::floats ? floats.value_or(float32) : int64), place,
      options.generator ? *options.generator : random::default_generator(place), function};
  if (!suits(request.dtype, outcome)) fail<TypeError>(function, "not defined for ", request.dtype);
  check_shape(request.shape, function);
  if (!broadcasts_to(shape, request.shape)) {
    fail<ValueError>(function, "the parameters' shape ", shape, " does not broadcast to ",
                     request.shape);
  }
  for (const Given& given : parameters) {
    if (given.tensor != nullptr) check_parameter(*given.tensor, request, outcome);
  }
  return request;
}

double real_number(const Scalar& number, const char* function) {
  double value = 0;
  number.store(float64, &value, function);
  return value;
}

Parameter checked(const Operand& x, const Range& range, const char* name, const Draw& request) {
  static const Formula within("random", [](Value given, Value low, Value high, Value wide) {
    const Value value = convert(given, wide.dtype());
    return nan_unless((value >= low) & (value <= high), value);
  });
  const char* function = request.function;
  // In `float32` a positive end must not round to 0, or any end outwards.
  const auto narrowed = [&](double number) {
    if (request.wide() == float64 || number <= 0) return number;
    return std::clamp(number, finfo(float32).smallest_normal, finfo(float32).max);
  };
  if (x.tensor()) {
    const double low = narrowed(range.low);
    const bool rounds_down = request.wide() == float32 && static_cast<float>(low) < low;
    return within(x, rounds_down ? low * (1 + finfo(float32).eps) : low, narrowed(range.high),
                  request.wide());
  }
  const double value = real_number(x.scalar(), function);
  if (value >= range.low && value <= range.high) return {narrowed(value), request.wide()};
  fail<ValueError>(function, name, " is ", x.scalar(), ", but must be ", range.description);
}

void check_fits(std::int64_t number, DType dtype, const char* function) {
  std::uint64_t element = 0;
  if (dtype.is_integer()) Scalar(number).store(dtype, &element, function);
}

Value count_or_mark(const Value& count, DType dtype) {
  if (dtype.is_floating()) return where(count >= 0, cast(count, dtype), not_a_number);
  const auto limits = iinfo(dtype);
  const Value fits = dtype.itemsize() == 8 ? count >= 0 : (count >= 0) & (count <= limits.max);
  const bool is_signed = dtype.kind() == Kind::signed_integer;
  return where(fits, convert(count, dtype), is_signed ? Value(limits.min) : Value(limits.max));
}

void skip_draws(const Draw& request, std::int64_t count) {
  if (count > 0) GeneratorState::of(request.generator).take(2 * count, request.device);
}

Tensor Sampler::draw_each(const Draw& request, const std::vector<Argument>& parameters) const {
  const BlockSource source = take_blocks(request.shape, request);
  return bind_blocks(formula_, source, parameters).over(request.shape, request.device).run();
}

Tensor Sampler::draw_slabs(const Draw& request, std::int64_t slabs,
                           const std::vector<Argument>& parameters) const {
  const std::int64_t count = element_count(request.shape);
  // Slabs stay aligned for vector stores.
  const std::int64_t reserved = round_up(ceil_div(count, slabs), 16);
  // A small draw lies within the first slab, and under `vmap` there may be millions of those.
  const std::int64_t blocks = std::min(reserved, count);
  const Tensor drawn = allocate({slabs, blocks}, request.dtype, request.device, request.function);
  const BlockSource source = take_blocks({blocks}, request, reserved - blocks);
  bind_blocks(formula_, source, parameters).over({blocks}, request.device).run_into(unstack(drawn));
  return narrow(drawn.flatten(), 0, 0, count).reshape(request.shape).detach();
}

}  // namespace plait::detail
