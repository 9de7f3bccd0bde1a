#include <charconv>

#include "core/dtype.hpp"
#include "io/elements.hpp"
#include "io/gzip.hpp"
#include "io/matrix_market.hpp"
#include "plait/autograd.hpp"
#include "plait/manipulation.hpp"

namespace plait::detail {
namespace {

using std::int64_t;

constexpr int64_t entries_in_piece = 1 << 16;

/// In the fewest digits that read back to the same number.
template <class T>
void append(std::string& lines, T number, char after) {
  std::array<char, 32> digits;
  char* end = std::to_chars(digits.data(), digits.data() + digits.size(), number).ptr;
  lines.append(digits.data(), end).push_back(after);
}

void append(std::string& lines, std::complex<double> number, char after) {
  append(lines, number.real(), ' ');
  append(lines, number.imag(), after);
}

/// A line for each of some values, after its coordinates if there are any.
template <class T>
std::string lines_of(const Tensor& values, const Tensors& coordinates, int64_t first) {
  const int64_t count = std::min(entries_in_piece, values.size() - first);
  const std::vector numbers = narrow(values, 0, first, count).to_vector<T>();
  std::vector<std::vector<int64_t>> places;
  for (const Tensor& axis : coordinates)
    places.push_back(narrow(axis, 0, first, count).to_vector<int64_t>());
  std::string lines;
  for (int64_t i = 0; i < count; ++i) {
    for (const std::vector<int64_t>& axis : places) append(lines, axis[i] + 1, ' ');
    append(lines, numbers[i], '\n');
  }
  return lines;
}

struct Field {
  const char* name;
  std::string (*lines_of)(const Tensor&, const Tensors&, int64_t);
};

Field field_for(DType dtype) {
  if (dtype.is_complex()) return {"complex", lines_of<std::complex<double>>};
  if (dtype.is_floating()) return {"real", lines_of<double>};
  if (dtype == uint64) return {"unsigned-integer", lines_of<std::uint64_t>};
  return {"integer", lines_of<int64_t>};
}

void write(const std::filesystem::path& path, bool compresses, const std::string& sizes,
           const Tensor& values, const Tensors& coordinates) {
  const Field field = field_for(values.dtype());
  DeflatedOutput file(path, compresses);
  file.append(text("%%MatrixMarket matrix ", coordinates.empty() ? "array " : "coordinate ",
                   field.name, " general\n", sizes, '\n'));
  for (int64_t first = 0; first < values.size(); first += entries_in_piece)
    file.append(field.lines_of(values, coordinates, first));
  file.finish();
}

}  // namespace

void save_matrix_market(const std::filesystem::path& path, const sparse::SparseMatrix& a,
                        bool compresses) {
  // A file's duplicates add up as integers, not as `bool`.
  const sparse::SparseMatrix listed = a.dtype() == bool_ ? a.prune() : a;
  write(path, compresses, text(a.shape(0), ' ', a.shape(1), ' ', listed.nnz()),
        listed.values().detach(), {listed.rows(), listed.cols()});
}

void save_matrix_market(const std::filesystem::path& path, const Tensor& x, bool compresses) {
  if (is_block_type(x.dtype())) {
    fail<TypeError>("save", "Matrix Market cannot hold ", x.dtype(), "; ",
                    advice_for(x.dtype(), ""));
  }
  if (x.ndim() != 1 && x.ndim() != 2)
    fail<ValueError>("save", path, " holds a matrix or a vector, but the tensor is ", x.shape());
  const Tensor matrix = x.ndim() == 1 ? expand_dims(x.detach(), 1) : x.detach();
  write(path, compresses, text(matrix.shape(0), ' ', matrix.shape(1)), matrix.T().flatten(), {});
}

}  // namespace plait::detail
