"""The functions of `plait.linalg` whose results are named tuples."""

from typing import NamedTuple

from plait._core import Tensor, _linalg


class SlogdetResult(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


def slogdet(x: Tensor, /) -> SlogdetResult:
    """The determinant as sign * exp(logabsdet), which does not overflow: 0 and -inf if singular."""
    return SlogdetResult(*_linalg._slogdet(x))


class LuResult(NamedTuple):
    P: Tensor
    L: Tensor
    U: Tensor


def lu(a: Tensor) -> LuResult:
    """a = P @ L @ U, with a permutation P, a unit lower triangular L and an upper triangular U.

    a may be singular or oblong. Raises LinAlgError if it is not finite.
    """
    return LuResult(*_linalg._lu(a))


class LuFactorResult(NamedTuple):
    lu: Tensor
    piv: Tensor


def lu_factor(a: Tensor) -> LuFactorResult:
    """The factors of `lu`, packed for `lu_solve`. Step i exchanged rows i and piv[i]."""
    return LuFactorResult(*_linalg._lu_factor(a))


class QrResult(NamedTuple):
    Q: Tensor
    R: Tensor


def qr(x: Tensor, /, *, mode: str = "reduced") -> QrResult:
    """x = Q @ R, with orthonormal columns in Q and an upper triangular R.

    The mode "complete" makes Q square. NaN propagates.
    """
    return QrResult(*_linalg._qr(x, mode))


class EigResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


def eigh(x: Tensor, /, b: Tensor | None = None) -> EigResult:
    """The ascending eigenvalues of a Hermitian matrix, and its unit eigenvectors as columns.

    With b, they solve x @ v = value * b @ v, and v.H @ b @ v is 1. The lower triangles are read.
    Raises LinAlgError if one is not finite, or b is not positive definite.
    """
    return EigResult(*(_linalg._eigh(x) if b is None else _linalg._generalized_eigh(x, b)))


def eig(x: Tensor, /) -> EigResult:
    """The complex eigenvalues of any square matrix, and its unit eigenvectors as columns.

    Computes on the CPU. Raises LinAlgError if x is not finite.
    """
    return EigResult(*_linalg._eig(x))


class SvdResult(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


def svd(x: Tensor, /, *, full_matrices: bool = True) -> SvdResult:
    """x = U @ diag(S) @ Vh, with orthonormal columns in U and rows in Vh, and S descending.

    U and Vh are square, or keep one vector for each singular value. Raises LinAlgError if x is not
    finite.
    """
    return SvdResult(*_linalg._svd(x, full_matrices))


class PolarResult(NamedTuple):
    u: Tensor
    p: Tensor


def polar(a: Tensor, side: str = "right") -> PolarResult:
    """a = u @ p, or for the side "left" p @ u.

    u has orthonormal columns or rows, and p is positive semidefinite. Raises as `svd` does.
    """
    return PolarResult(*_linalg._polar(a, side))


class SchurResult(NamedTuple):
    T: Tensor
    Z: Tensor


def schur(a: Tensor, output: str = "real") -> SchurResult:
    """a = Z @ T @ Z.H, with a unitary Z and an upper triangular T.

    Unless the output is "complex", a real T has a 2 by 2 block for each pair of complex
    eigenvalues. Computes on the CPU, with no gradient. Raises LinAlgError if a is not finite.
    """
    return SchurResult(*_linalg._schur(a, output))


def rsf2csf(t: Tensor, z: Tensor) -> SchurResult:
    """The complex Schur form of a real one."""
    return SchurResult(*_linalg._rsf2csf(t, z))


class QzResult(NamedTuple):
    AA: Tensor
    BB: Tensor
    Q: Tensor
    Z: Tensor


def qz(a: Tensor, b: Tensor, output: str = "real") -> QzResult:
    """a = Q @ AA @ Z.H and b = Q @ BB @ Z.H, with unitary Q and Z. Otherwise as `schur`."""
    return QzResult(*_linalg._qz(a, b, output))


class LstsqResult(NamedTuple):
    x: Tensor
    residuals: Tensor
    rank: Tensor
    s: Tensor


def lstsq(a: Tensor, b: Tensor, rcond: float | Tensor | None = None) -> LstsqResult:
    """The shortest x that brings a @ x nearest to b. `rcond` is the `rtol` of `pinv`.

    With it come the squared length of each column of b - a @ x, whatever the rank, and a's rank and
    singular values. Raises as `svd` does.
    """
    return LstsqResult(*_linalg._lstsq(a, b, rcond))
