// Fill-reducing orderings and maximum matchings, by SuiteSparse's AMD, COLAMD and BTF, which are
// opened on first use. The functions used here take plain arrays and are the same in all versions,
// so no header is needed.

#include "solvers/orderings.hpp"

#include "platform/shared_library.hpp"

namespace plait {
namespace detail::solvers {
namespace {

using Numbers = std::vector<int64_t>;

template <class Signature>
Signature* find_routine(const char* library, const char* name, const char* function) {
  Paths files = os::library_files(library, {"3", "2", "1", ""});
  if (const auto folder = path_variable("PLAIT_SUITESPARSE")) {
    for (std::filesystem::path& file : files) file = *folder / file;
  }
  const SharedLibrary opened(
      {.name = text("SuiteSparse's lib", library),
       .function = function,
       .files = files,
       .remedy =
           "install SuiteSparse (conda's suitesparse, or Debian's libsuitesparse-dev), or set "
           "PLAIT_SUITESPARSE to its folder of libraries. A factorization with "
           "permc_spec=\"NATURAL\" does not need it"});
  return reinterpret_cast<Signature*>(opened.symbol(name));
}

Numbers widened(const std::vector<int32_t>& numbers) { return {numbers.begin(), numbers.end()}; }

/// Returns the matched row of each column, or -1. BTF reads our CSR arrays as the CSC transpose.
Numbers matched_rows(const SparseMatrix& matrix, const char* function) {
  using Match = int64_t(int64_t, int64_t, int64_t*, int64_t*, double, double*, int64_t*, int64_t*);
  static Match* const match = find_routine<Match>("btf", "btf_l_maxtrans", function);
  HostPattern a = HostPattern::of(detached(matrix).to_csr(), function);
  Numbers rows(a.width, -1);
  Numbers work(int64_t{5} * a.height());
  double effort = 0;
  if (a.nnz() > 0) {
    match(a.width, a.height(), a.starts.data(), widened(a.columns).data(), 0, &effort, rows.data(),
          work.data());
  }
  return rows;
}

}  // namespace

Ordering natural_order(int32_t count) {
  Ordering order(count);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Ordering amd_order(const HostPattern& a, const char* function) {
  using Amd = int(int64_t, const int64_t*, const int64_t*, int64_t*, double*, double*);
  static Amd* const amd = find_routine<Amd>("amd", "amd_l_order", function);
  if (a.nnz() == 0) return natural_order(a.width);
  Numbers order(a.width);
  if (amd(a.width, a.starts.data(), widened(a.columns).data(), order.data(), nullptr, nullptr) < 0)
    fail<MemoryError>(function, "there is no memory to order ", a.nnz(), " entries");
  return {order.begin(), order.end()};
}

Ordering colamd_order(const HostPattern& a, const char* function) {
  using Room = std::size_t(int64_t, int64_t, int64_t);
  using Colamd = int(int64_t, int64_t, int64_t, int64_t*, int64_t*, double*, int64_t*);
  static Room* const room = find_routine<Room>("colamd", "colamd_l_recommended", function);
  static Colamd* const colamd = find_routine<Colamd>("colamd", "colamd_l", function);
  if (a.nnz() == 0) return natural_order(a.width);
  HostPattern by_columns = a.transposed_pattern();
  Numbers rows = widened(by_columns.columns);
  rows.resize(room(a.nnz(), a.height(), a.width));
  // The order takes the place of the columns' starts.
  Numbers& order = by_columns.starts;
  std::array<int64_t, 20> statistics{};
  if (colamd(a.height(), a.width, std::ssize(rows), rows.data(), order.data(), nullptr,
             statistics.data()) == 0) {
    fail<Error>(function, "COLAMD failed with the status ", statistics[3]);
  }
  return {order.begin(), order.end() - 1};
}

Ordering inverted(const Ordering& order) {
  Ordering places(order.size());
  for (int32_t place = 0; const int32_t i : order) places[i] = place++;
  return places;
}

}  // namespace detail::solvers

namespace sparse::linalg {

using namespace detail::solvers;

Tensor colamd(const SparseMatrix& a) {
  return asarray(colamd_order(HostPattern::of(detached(a).to_csr(), "colamd"), "colamd"),
                 {int64, a.device()});
}

Tensor maximum_transversal(const SparseMatrix& a) {
  return asarray(matched_rows(a, "maximum_transversal"), {.device = a.device()});
}

std::int64_t structural_rank(const SparseMatrix& a) {
  return std::ranges::count_if(matched_rows(a, "structural_rank"), [](auto i) { return i >= 0; });
}

}  // namespace sparse::linalg
}  // namespace plait
