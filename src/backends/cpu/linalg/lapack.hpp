#pragma once

// Typed calls of LAPACK and BLAS. The library is opened on first use, so neither the build nor any
// other function needs it, and the prototypes are written here instead of taken from lapack.h.

#include <complex>
#include <concepts>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "core/dtype.hpp"

namespace plait::detail::cpu {
namespace fortran {

/// An `INTEGER` input, which Fortran takes by address.
struct Int {
  Int(int number) : value(number) {}
  Int(std::int64_t number) : value(static_cast<int>(number)) {}
  Int(char) = delete;
  int value;
};

/// A `CHARACTER` input. Fortran takes it by address, and its length after all other arguments.
struct Char {
  Char(std::same_as<char> auto letter) : value(letter) {}
  char value;
};

inline const int* address_of(const Int& number) { return &number.value; }
inline const char* address_of(const Char& letter) { return &letter.value; }
template <class T>
T* address_of(T* pointer) {
  return pointer;
}

template <class Signature>
class Subroutine;

template <class... Parameters>
class Subroutine<void(Parameters...)> {
 public:
  explicit Subroutine(void* address) : address_(address) {}

  void operator()(Parameters... arguments) const {
    constexpr std::size_t letters = (std::size_t{std::is_same_v<Parameters, Char>} + ...);
    [&]<std::size_t... I>(std::index_sequence<I...>) {
      call(address_of(arguments)..., (static_cast<void>(I), std::size_t{1})...);
    }(std::make_index_sequence<letters>());
  }

 private:
  /// The types of these arguments are exactly those of the routine's C prototype.
  template <class... Arguments>
  void call(Arguments... arguments) const {
    reinterpret_cast<void (*)(Arguments...)>(address_)(arguments...);
  }

  void* address_;
};

}  // namespace fortran

/// The address of the routine whose name is `name` after the dtype's letter. Throws `ValueError`,
/// naming `function`, if LAPACK or the routine is missing.
void* find_lapack_routine(DType dtype, const char* name, const char* function);

/// Looks up the routines for the element type T, with LAPACK's own names for their parameters.
template <class T>
class Lapack {
  using Int = fortran::Int;
  using Char = fortran::Char;

  /// `Signature` is the routine's real form. `ComplexSignature` is needed only where that differs.
  template <class Signature, class ComplexSignature = Signature>
  auto find(const char* name) const {
    return fortran::Subroutine<std::conditional_t<is_complex, ComplexSignature, Signature>>(
        find_lapack_routine(dtype_of<T>, name, function_));
  }

 public:
  using Real = decltype(std::real(T()));
  static constexpr bool is_complex = !std::is_same_v<T, Real>;

  explicit Lapack(const char* function) : function_(function) {}

  auto gemm() const {
    return find<void(Char transa, Char transb, Int m, Int n, Int k, const T* alpha, const T* a,
                     Int lda, const T* b, Int ldb, const T* beta, T* c, Int ldc)>("gemm");
  }
  auto trsm() const {
    return find<void(Char side, Char uplo, Char transa, Char diag, Int m, Int n, const T* alpha,
                     const T* a, Int lda, T* b, Int ldb)>("trsm");
  }
  auto trsv() const {
    return find<void(Char uplo, Char trans, Char diag, Int n, const T* a, Int lda, T* x, Int incx)>(
        "trsv");
  }
  auto getrf() const {
    return find<void(Int m, Int n, T * a, Int lda, int* ipiv, int* info)>("getrf");
  }
  auto laswp() const {
    return find<void(Int n, T * a, Int lda, Int k1, Int k2, const int* ipiv, Int incx)>("laswp");
  }
  auto gbsv() const {
    return find<void(Int n, Int kl, Int ku, Int nrhs, T * ab, Int ldab, int* ipiv, T* b, Int ldb,
                     int* info)>("gbsv");
  }
  auto potrf() const { return find<void(Char uplo, Int n, T * a, Int lda, int* info)>("potrf"); }
  auto geqrf() const {
    return find<void(Int m, Int n, T * a, Int lda, T * tau, T * work, Int lwork, int* info)>(
        "geqrf");
  }
  auto geqrt3() const {
    return find<void(Int m, Int n, T * a, Int lda, T * t, Int ldt, int* info)>("geqrt3");
  }
  auto orgqr() const {
    return find<void(Int m, Int n, Int k, T * a, Int lda, const T* tau, T* work, Int lwork,
                     int* info)>(is_complex ? "ungqr" : "orgqr");
  }
  auto larfg() const { return find<void(Int n, T * alpha, T * x, Int incx, T * tau)>("larfg"); }
  auto larft() const {
    return find<void(Char direct, Char storev, Int n, Int k, const T* v, Int ldv, const T* tau,
                     T* t, Int ldt)>("larft");
  }
  auto syevd() const {
    return find<void(Char jobz, Char uplo, Int n, T * a, Int lda, T * w, T * work, Int lwork,
                     int* iwork, Int liwork, int* info),
                void(Char jobz, Char uplo, Int n, T * a, Int lda, Real * w, T * work, Int lwork,
                     Real * rwork, Int lrwork, int* iwork, Int liwork, int* info)>(
        is_complex ? "heevd" : "syevd");
  }
  auto gesdd() const {
    return find<void(Char jobz, Int m, Int n, T * a, Int lda, T * s, T * u, Int ldu, T * vt,
                     Int ldvt, T * work, Int lwork, int* iwork, int* info),
                void(Char jobz, Int m, Int n, T * a, Int lda, Real * s, T * u, Int ldu, T * vt,
                     Int ldvt, T * work, Int lwork, Real * rwork, int* iwork, int* info)>("gesdd");
  }
  // These exist only for real numbers.
  auto sterf() const { return find<void(Int n, T * d, T * e, int* info)>("sterf"); }
  auto steqr() const {
    return find<void(Char compz, Int n, T * d, T * e, T * z, Int ldz, T * work, int* info)>(
        "steqr");
  }
  auto laed2() const {
    return find<void(int* k, Int n, Int n1, T* d, T* q, Int ldq, int* indxq, T* rho, T* z,
                     T* dlambda, T* w, T* q2, int* indx, int* indxc, int* indxp, int* coltyp,
                     int* info)>("laed2");
  }
  auto laed4() const {
    return find<void(Int n, Int i, const T* d, const T* z, T* delta, const T* rho, T* dlam,
                     int* info)>("laed4");
  }
  auto lamrg() const {
    return find<void(Int n1, Int n2, const T* a, Int strd1, Int strd2, int* index)>("lamrg");
  }
  auto lasdq() const {
    return find<void(Char uplo, Int sqre, Int n, Int ncvt, Int nru, Int ncc, T * d, T * e, T * vt,
                     Int ldvt, T * u, Int ldu, T * c, Int ldc, T * work, int* info)>("lasdq");
  }
  auto lasd2() const {
    return find<void(Int nl, Int nr, Int sqre, int* k, T* d, T* z, const T* alpha, const T* beta,
                     T* u, Int ldu, T* vt, Int ldvt, T* dsigma, T* u2, Int ldu2, T* vt2, Int ldvt2,
                     int* idxp, int* idx, int* idxc, int* idxq, int* coltyp, int* info)>("lasd2");
  }
  auto lasd4() const {
    return find<void(Int n, Int i, const T* d, const T* z, T* delta, const T* rho, T* sigma,
                     T* work, int* info)>("lasd4");
  }

  auto geev() const {
    return find<void(Char jobvl, Char jobvr, Int n, T * a, Int lda, T * wr, T * wi, T * vl,
                     Int ldvl, T * vr, Int ldvr, T * work, Int lwork, int* info),
                void(Char jobvl, Char jobvr, Int n, T * a, Int lda, T * w, T * vl, Int ldvl, T * vr,
                     Int ldvr, T * work, Int lwork, Real * rwork, int* info)>("geev");
  }
  auto gees() const {
    using SelectReal = int(const T*, const T*);
    using SelectComplex = int(const T*);
    return find<void(Char jobvs, Char sort, SelectReal * select, Int n, T * a, Int lda, int* sdim,
                     T* wr, T* wi, T* vs, Int ldvs, T* work, Int lwork, int* bwork, int* info),
                void(Char jobvs, Char sort, SelectComplex * select, Int n, T * a, Int lda,
                     int* sdim, T* w, T* vs, Int ldvs, T* work, Int lwork, Real* rwork, int* bwork,
                     int* info)>("gees");
  }
  auto gges() const {
    using SelectReal = int(const T*, const T*, const T*);
    using SelectComplex = int(const T*, const T*);
    return find<void(Char jobvsl, Char jobvsr, Char sort, SelectReal * selctg, Int n, T * a,
                     Int lda, T * b, Int ldb, int* sdim, T* alphar, T* alphai, T* beta, T* vsl,
                     Int ldvsl, T* vsr, Int ldvsr, T* work, Int lwork, int* bwork, int* info),
                void(Char jobvsl, Char jobvsr, Char sort, SelectComplex * selctg, Int n, T * a,
                     Int lda, T * b, Int ldb, int* sdim, T* alpha, T* beta, T* vsl, Int ldvsl,
                     T* vsr, Int ldvsr, T* work, Int lwork, Real* rwork, int* bwork, int* info)>(
        "gges");
  }

 private:
  const char* function_;
};

/// Calls `visitor(std::type_identity<T>())` with the element type of one of LAPACK's four dtypes.
template <class Visitor>
void visit_lapack_type(DType dtype, const Visitor& visitor) {
  visit_among<float, double, std::complex<float>, std::complex<double>>(dtype, visitor);
}

/// A scope in which OpenBLAS uses this many threads. That setting belongs to the whole process, so
/// of overlapping scopes the first decides, and the last puts back what it found.
class BlasThreads {
 public:
  BlasThreads(int count, const char* function);
  BlasThreads(const BlasThreads&) = delete;
  BlasThreads& operator=(const BlasThreads&) = delete;
  ~BlasThreads();
};

/// The width of a blocked factorization's panels. All threads wait for each panel in turn, so they
/// are narrow until the products between them take most of the time.
inline std::int64_t panel_width_for(std::int64_t columns, std::int64_t narrow) {
  return columns <= 1280 ? narrow : 96;
}

}  // namespace plait::detail::cpu
