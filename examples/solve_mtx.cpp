// Solves the equations of a Matrix Market file by iteration, and shows how the residual falls.

#include <chrono>
#include <cmath>
#include <cstdio>
#include <stdexcept>

#include "common/command_line.hpp"
#include "plait/plait.hpp"

namespace pl = plait;
namespace la = pl::sparse::linalg;
using pl::Tensor;
using pl::sparse::SparseMatrix;

namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

SparseMatrix load_matrix(const std::string& path, pl::Device device) {
  if (path.empty()) throw std::invalid_argument("name a .mtx file with --matrix; see --help");
  const SparseMatrix a = pl::io::holds_sparse(path)
                             ? pl::io::load_sparse(path, device)
                             : pl::sparse::from_dense(pl::io::load_tensor(path, device));
  if (a.dtype().is_inexact()) return a.to_csr();
  return a.astype(device.type() == "webgpu" ? pl::float32 : pl::float64).to_csr();
}

Tensor right_side(const std::string& path, const SparseMatrix& a) {
  if (path.empty()) return matmul(a, pl::ones({a.shape(1)}, {a.dtype(), a.device()}));
  const Tensor b = pl::io::holds_sparse(path) ? pl::io::load_sparse(path, a.device()).to_dense()
                                              : pl::io::load_tensor(path, a.device());
  return b.flatten();
}

std::optional<la::LinearOperator> preconditioner(const std::string& name, const SparseMatrix& a) {
  if (name == "none") return std::nullopt;
  if (name == "jacobi") return la::jacobi_preconditioner(a);
  if (name == "ilu") return la::ilu(a);
  if (name == "ic") return la::ic(a);
  if (name == "amg") return la::amg(a);
  if (name == "lu") return la::splu(a);
  throw std::invalid_argument("there is no preconditioner \"" + name + "\"; see --help");
}

la::SolveResult solve(const std::string& name, const SparseMatrix& a, const Tensor& b,
                      const la::SolveOptions& options) {
  if (name == "cg") return la::cg(a, b, options);
  if (name == "minres") return la::minres(a, b, options);
  if (name == "bicgstab") return la::bicgstab(a, b, options);
  if (name == "qmr") return la::qmr(a, b, options);
  if (name != "gmres")
    throw std::invalid_argument("there is no solver \"" + name + "\"; see --help");
  return la::adaptive_gmres(a, b,
                            {.rtol = options.rtol, .maxiter = options.maxiter, .M = options.M});
}

/// About 20 of the iterations, with a bar that loses 3 marks for each digit gained.
void show_history(const std::vector<double>& history, double first) {
  std::printf("iteration  residual / |b|\n");
  const std::size_t step = history.size() / 20 + 1;
  for (std::size_t i = 1; i <= history.size(); ++i) {
    if (i % step != 0 && i != history.size()) continue;
    const double relative = history[i - 1] / first;
    const std::string bar(std::lround(std::clamp(48 + 3 * std::log10(relative), 1.0, 60.0)), '#');
    std::printf("%9zu  %.2e %s\n", i, relative, bar.c_str());
  }
}

void run(const CommandLine& options) {
  const SparseMatrix a = load_matrix(options.text("matrix"), options.device());
  const Tensor b = right_side(options.text("rhs"), a);
  std::printf("%lld x %lld with %lld entries of %s, on %s\n", static_cast<long long>(a.shape(0)),
              static_cast<long long>(a.shape(1)), static_cast<long long>(a.nnz()),
              std::string(a.dtype().name()).c_str(), std::string(a.device().type()).c_str());

  const Clock::time_point start = Clock::now();
  const la::SolveOptions settings{.rtol = std::pow(0.1, options.integer("digits", 0)),
                                  .maxiter = options.integer("maxiter", 0),
                                  .M = preconditioner(options.text("with"), a)};
  const double set_up = seconds_since(start);
  const la::SolveResult result = solve(options.text("solver"), a, b, settings);
  const double length = pl::linalg::vector_norm(b).item<double>();
  show_history(result.history, length);
  std::printf("%s after %lld iterations, with |b - A x| = %.2e and |b| = %.2e\n",
              std::string(to_string(result.reason)).c_str(),
              static_cast<long long>(result.iterations), result.residual, length);
  std::printf("%.3f s to set up and %.3f s to iterate\n", set_up, seconds_since(start) - set_up);
  if (!result.converged)
    throw std::runtime_error("no solution was found; try another --solver, --with or --digits");
  if (!options.text("out").empty()) pl::io::save(options.text("out"), result.x);
}

}  // namespace

int main(int argc, char** argv) {
  return run_example(
      {argv, argv + argc}, "Solves A x = b and shows the convergence.",
      {{"matrix", "", "the .mtx or .mtx.gz file of a square A"},
       {"rhs", "", "the .mtx or .npy file of b; by default the sums of A's rows"},
       {"solver", "gmres", "gmres, bicgstab, qmr, or if A is symmetric cg or minres"},
       {"with", "none", "a preconditioner: none, jacobi, ilu, ic, amg or lu"},
       {"digits", "5", "how many digits the residual must fall by"},
       {"maxiter", "10000", "the most iterations to make"},
       {"out", "", "a .mtx or .npy file to write x to"},
       device_option()},
      run);
}
