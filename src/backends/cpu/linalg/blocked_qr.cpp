#include "backends/cpu/linalg/blocked_qr.hpp"

#include "backends/cpu/linalg/reflectors.hpp"

namespace plait::detail::cpu {
namespace {

using Method = Factorization::Method;
using std::int64_t;

constexpr int64_t least_blocked_qr = 192;

int64_t count_reflections(const Factorization& what, const FactorizationOperands& operands) {
  if (what.method == Method::reflect) return std::min(operands.rows, operands.columns);
  return what.method == Method::expand_reflections ? operands.inputs[1]->shape.back() : 0;
}

template <class T>
void run_blocked_qr(const Factorization& what, const FactorizationOperands& operands,
                    int64_t entry) {
  Workspace<T> workspace(what, operands, entry);
  const int64_t count = count_reflections(what, operands);
  const ColumnMajor<T> a = workspace.output(0, operands.rows);
  if (what.method == Method::reflect) {
    const auto q = Reflectors<T>::of_qr(workspace, a);
    q.write_diagonal(a);
    T* tau = workspace.output(1, count).data;
    for (int64_t k = 0; k < count; ++k) tau[k] = q.tau(k);
  } else {
    const ColumnMajor<T> vectors = workspace.matrix(a.rows, count);
    vectors.assign(a);
    a.assign({}, 1);
    Reflectors<T>(workspace, vectors, reinterpret_cast<const T*>(operands.input(1, entry)),
                  panel_width_for(count, 32))
        .multiply(a, true);
  }
  *operands.status(entry) = 0;
}

}  // namespace

bool suits_blocked_qr(const Factorization& what, const FactorizationOperands& operands) {
  const int64_t count = count_reflections(what, operands);
  return count >= least_blocked_qr / 3 &&
         count * operands.rows >= least_blocked_qr * least_blocked_qr;
}

void blocked_qr(const Factorization& what, const FactorizationOperands& operands, int64_t entry) {
  visit_lapack_type(operands.dtype, [&]<class T>(std::type_identity<T>) {
    run_blocked_qr<T>(what, operands, entry);
  });
}

}  // namespace plait::detail::cpu
