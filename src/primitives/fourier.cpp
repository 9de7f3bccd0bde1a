#include "primitives/fourier.hpp"

#include <bit>
#include <numbers>

#include "core/lru_cache.hpp"
#include "core/reserve.hpp"
#include "ir/builder.hpp"
#include "primitives/backend.hpp"
#include "primitives/map.hpp"

namespace plait::detail {
namespace {

using Kind = Fourier::Kind;
using std::int64_t;

/// Stores `body(inputs, numbers, the output's dtype)` at each position.
template <class Body>
void map_into(const Array& output, std::initializer_list<const Array*> inputs,
              std::initializer_list<Scalar> numbers, const char* function, Body body) {
  struct Built {
    const Program* program;
    std::vector<ScalarBinding> bindings;
  };
  static auto& programs = *new LruCache<Built>(8);
  if (output.count() == 0) return;
  Dims dtypes{static_cast<int>(output.dtype.id())};
  for (const Array* input : inputs) dtypes.push_back(static_cast<int>(input->dtype.id()));
  const auto built = programs.find(dtypes, [&] {
    Builder builder(function);
    Values elements;
    Values scalars;
    for (const Array* input : inputs) elements.push_back(builder.input(input->dtype));
    for (const Scalar& number : numbers)
      scalars.push_back(builder.scalar_operand(static_cast<int>(scalars.size()), number.dtype()));
    const Value result = body(elements, scalars, output.dtype);
    const Code code =
        builder.finish({output.dtype.is_complex() ? convert(result, output.dtype) : real(result)});
    return std::make_shared<Built>(Built{Program::intern(code), builder.bindings()});
  });
  Map map(function, *built->program, output.shape);
  for (const ScalarBinding& binding : built->bindings)
    map.scalars.push_back(binding.bits(numbers.begin()[binding.operand], function));
  Backend::of(output.runtime().device()).map(map, inputs, std::array{&output});
}

/// Part by part, so that an infinite one does not spoil the other.
Value scaled(const Value& x, const Value& scale) {
  return x.dtype().is_complex() ? make_complex(real(x) * scale, imag(x) * scale) : x * scale;
}

Array sliced(const Array& x, int axis, int64_t start, int64_t length, int64_t step = 1) {
  return x.with_layout(x.sliced(axis, start, length, step));
}

Array reshaped(const Array& contiguous, const Shape& shape) {
  Layout layout = Layout::row_major(shape);
  layout.offset = contiguous.offset;
  return contiguous.with_layout(layout);
}

/// The least 2^a 3^b 5^c from n on that has vectors' worth of twos.
int64_t fast_length(int64_t n) {
  int64_t best = std::numeric_limits<int64_t>::max();
  for (int64_t fives = 1; fives <= n; fives *= 5) {
    for (int64_t odd = fives; odd == 1 || odd <= n / 256; odd *= 3) {
      const auto twos = std::bit_ceil(static_cast<std::uint64_t>(ceil_div(n, odd)));
      best = std::min(best, odd * static_cast<int64_t>(twos));
    }
  }
  return best;
}

/// One transform along the middle axis of arrays of rank 3.
class AxisJob {
 public:
  AxisJob(Backend& backend, const AxisTransform& own, const Fourier& what)
      : backend_(backend), own_(own), what_(what), n_(what.lengths[0]) {}

  void run(const Array& input, const Array& output) const {
    if (element_count(radices_of(n_, 2, own_.largest_radix(n_, input.shape[0] * input.shape[2]))) !=
        n_)
      return by_convolution(input, output);
    if (!what_.is_real() || own_.takes_real(what_)) return own_.run(what_, input, output);
    const Array signal = padded(
        input, n_, [&](int64_t start, int64_t count, double weight, const Array& destination) {
          store_scaled(sliced(input, 1, start, count), weight, destination, what_.function());
        });
    const Array result = transformed(signal, what_.is_backward());
    store_scaled(sliced(result, 1, 0, output.shape[1]), what_.scale, output, what_.function());
  }

 private:
  /// exp(-+ pi i k^2 / n), and the spectrum of its conjugate, wrapped around a longer length.
  struct Chirp {
    Array terms;
    Array spectrum;
  };

  Array allocate(const Shape& shape, DType dtype) const {
    return Array::allocate(backend_, shape, complex_type(dtype), what_.function());
  }

  Array transformed(const Array& x, bool is_backward) const {
    Array result = allocate(x.shape, x.dtype);
    own_.run({what_.function(), is_backward ? Kind::backward : Kind::forward, {x.shape[1]}, 1}, x,
             result);
    return result;
  }

  /// Complex lines of `length`, whose first terms `store` takes from the input. The real part of
  /// their transform is `to_real`'s result, since a term's weight counts its mirror image too.
  template <class Store>
  Array padded(const Array& input, int64_t length, const Store& store) const {
    Array lines = allocate({input.shape[0], length, input.shape[2]}, input.dtype);
    const auto take = [&](int64_t begin, int64_t end, double weight) {
      if (begin < end) store(begin, end - begin, weight, sliced(lines, 1, begin, end - begin));
    };
    const int64_t given = input.shape[1];
    if (what_.kind == Kind::to_real) {
      take(0, 1, 1);
      take(1, (n_ + 1) / 2, 2);
      take((n_ + 1) / 2, given, 1);
    } else {
      take(0, given, 1);
    }
    if (given < length) backend_.fill(sliced(lines, 1, given, length - given), 0, what_.function());
    return lines;
  }

  std::shared_ptr<const Chirp> make_chirp(DType dtype) const {
    const char* function = what_.function();
    const int64_t length = fast_length(2 * n_ - 1);
    const Array terms = allocate({1, n_, 1}, dtype);
    const double half_turn = what_.is_backward() ? std::numbers::pi : -std::numbers::pi;
    // The square is reduced exactly, to an angle of at most half a turn.
    map_into(terms, {}, {n_, half_turn / static_cast<double>(n_)}, function,
             [](const Values& /*inputs*/, const Values& numbers, DType result) {
               const Value& n = numbers[0];
               const Value k = n.builder().index();
               const Value steps = remainder(k * k + n, convert(n, int64) * 2) - n;
               const Value angle = convert(steps, real_type(result)) * numbers[1];
               return make_complex(cos(angle), sin(angle));
             });
    const Array wrapped = allocate({1, length, 1}, dtype);
    backend_.fill(wrapped, 0, function);
    for (const auto& [from, to] :
         {std::pair(terms, sliced(wrapped, 1, 0, n_)),
          std::pair(sliced(terms, 1, 1, n_ - 1), sliced(wrapped, 1, length - 1, n_ - 1, -1))}) {
      map_into(to, {&from}, {}, function,
               [](const Values& x, const Values& /*numbers*/, DType) { return conj(x[0]); });
    }
    return std::make_shared<Chirp>(Chirp{terms, transformed(wrapped, false)});
  }

  /// Only the host keeps chirps: recorded work must not trust a cache of a device's contents.
  std::shared_ptr<const Chirp> find_chirp(DType dtype) const {
    static auto& chirps = *new LruCache<const Chirp>(4);
    static const Reserve reserve([] { chirps.clear(); });
    if (!backend_.is_host() || backend_.current_pool() != nullptr) return make_chirp(dtype);
    return chirps.find({n_, what_.is_backward(), dtype == complex64},
                       [&] { return make_chirp(dtype); });
  }

  void multiply(const Array& x, const Array& y, double scale, const Array& destination) const {
    map_into(destination, {&x, &y}, {scale}, what_.function(),
             [](const Values& factors, const Values& numbers, DType) {
               return scaled(factors[0] * factors[1], numbers[0]);
             });
  }

  /// Bluestein's method: as 2 j k = j^2 + k^2 - (k - j)^2, the transform is a convolution with a
  /// chirp, between two products with it.
  void by_convolution(const Array& input, const Array& output) const {
    const auto chirp = find_chirp(complex_type(input.dtype));
    const int64_t length = chirp->spectrum.shape[1];
    Array lines = padded(
        input, length, [&](int64_t start, int64_t count, double weight, const Array& destination) {
          multiply(sliced(input, 1, start, count), sliced(chirp->terms, 1, start, count), weight,
                   destination);
        });
    lines = transformed(lines, false);
    multiply(lines, chirp->spectrum, 1 / static_cast<double>(length), lines);
    lines = transformed(lines, true);
    const int64_t count = output.shape[1];
    multiply(sliced(lines, 1, 0, count), sliced(chirp->terms, 1, 0, count), what_.scale, output);
  }

  Backend& backend_;
  const AxisTransform& own_;
  const Fourier& what_;
  int64_t n_;
};

Array around_axis(const Array& x, int axis) {
  return reshaped(x, {element_count(sublist(x.shape, 0, axis)), x.shape[axis],
                      element_count(sublist(x.shape, axis + 1))});
}

/// Averages x with the conjugate of its mirror image along the axes from `axis` up to the last.
void store_hermitian_part(const Array& x, const Array& mirror, const Array& destination, int axis,
                          const Fourier& what) {
  if (axis == x.rank() - 1) {
    return map_into(destination, {&x, &mirror}, {what.scale / 2}, what.function(),
                    [](const Values& terms, const Values& numbers, DType) {
                      return scaled(terms[0], numbers[0]) + scaled(conj(terms[1]), numbers[0]);
                    });
  }
  store_hermitian_part(sliced(x, axis, 0, 1), sliced(mirror, axis, 0, 1),
                       sliced(destination, axis, 0, 1), axis + 1, what);
  if (const int64_t rest = x.shape[axis] - 1; rest > 0) {
    store_hermitian_part(sliced(x, axis, 1, rest), sliced(mirror, axis, rest, rest, -1),
                         sliced(destination, axis, 1, rest), axis + 1, what);
  }
}

}  // namespace

void Fourier::infer(Arrays inputs, std::size_t /*which*/, Array& output) const {
  const DType dtype = inputs[0]->dtype;
  output.shape = inputs[0]->shape;
  output.shape.back() = kind == Kind::from_real ? lengths.back() / 2 + 1 : lengths.back();
  output.dtype = kind == Kind::to_real ? real_type(dtype) : complex_type(dtype);
}

void Fourier::run(Backend& backend, Arrays inputs, Arrays outputs) const {
  backend.fourier(*this, *inputs[0], *outputs[0]);
}

void transform_by_axes(Backend& backend, const AxisTransform& own, const Fourier& what,
                       const Array& input, const Array& output) {
  const int count = static_cast<int>(what.lengths.size());
  const Kind complex_kind = what.is_backward() ? Kind::backward : Kind::forward;
  Array from = input;
  for (int step = 0; step < count; ++step) {
    // The last axis is the one next to the real signal.
    const int which = what.kind == Kind::to_real ? step : count - 1 - step;
    const int axis = input.rank() - count + which;
    const bool is_final = step == count - 1;
    const Fourier one(what.function(), which == count - 1 ? what.kind : complex_kind,
                      {what.lengths[which]}, is_final ? what.scale : 1);
    const Array& spectrum = what.kind == Kind::to_real ? input : output;
    const Array to =
        is_final ? output
                 : Array::allocate(backend, spectrum.shape, spectrum.dtype, what.function());
    AxisJob(backend, own, one).run(around_axis(from, axis), around_axis(to, axis));
    from = to;
  }
}

Dims radices_of(int64_t n, int64_t largest_even, int64_t largest) {
  Dims radices;
  const auto take = [&](int64_t radix) {
    for (; n % radix == 0; n /= radix) radices.push_back(radix);
  };
  for (int64_t radix = largest_even; radix > 1; radix /= 2) take(radix);
  for (int64_t radix = 3; radix <= largest && n > 1; radix += 2) take(radix);
  return radices;
}

void store_scaled(const Array& x, double scale, const Array& destination, const char* function) {
  map_into(destination, {&x}, {scale}, function,
           [](const Values& terms, const Values& numbers, DType) {
             return scaled(terms[0], numbers[0]);
           });
}

Array hermitian_copy(const Fourier& what, const Array& input) {
  Array copy = Array::allocate(input.runtime(), input.shape, input.dtype, what.function());
  store_scaled(input, what.scale, copy, what.function());
  const int64_t n = what.lengths.back();
  const auto ends = [&](const Array& x) {
    return n % 2 == 0 ? sliced(x, x.rank() - 1, 0, 2, n / 2) : sliced(x, x.rank() - 1, 0, 1);
  };
  store_hermitian_part(ends(input), ends(input), ends(copy),
                       input.rank() - static_cast<int>(what.lengths.size()), what);
  return copy;
}

}  // namespace plait::detail
