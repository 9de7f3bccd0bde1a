import numpy as np

import plait as pl
from support.harness import Case, Record, T

REAL = [pl.float32, pl.float64, pl.bfloat16, pl.int32]
ANY = [*REAL, pl.complex64, pl.complex128]


def signal_dtype(dtype):
    return pl.float64 if dtype in (pl.float64, pl.complex128) else pl.float32


def spectrum_dtype(dtype):
    return pl.result_type(signal_dtype(dtype), pl.complex64)


ONE_AXIS = [
    Case(T(3, 12)),
    Case(T(5, 2), n=7, axis=0, norm="ortho"),
    Case(T(9), n=4, norm="forward"),
    Case(T(0, 4)),
]
TWO_AXES = [Case(T(2, 3, 6)), Case(T(4, 2, 3), s=(4, 5), axes=(2, 0), norm="ortho")]
ALL_AXES = [Case(T(2, 3, 2, 4)), Case(T(3, 4), s=(5,), axes=(0,), norm="forward")]


def transform(name, cases):
    is_from_real = name.startswith(("rfft", "ihfft"))
    is_to_real = name.startswith(("irfft", "hfft"))
    return Record(
        f"fft.{name}",
        getattr(np.fft, name),
        cases,
        dtypes=REAL if is_from_real else ANY,
        result=signal_dtype if is_to_real else spectrum_dtype,
        ulps=2,
        terms=4,
    )


def frequencies(name):
    cases = [Case(8), Case(7, d=0.3), Case(1)]
    dtypes = [pl.float32, pl.float64, pl.float16]
    return Record(f"fft.{name}", getattr(np.fft, name), cases, dtypes, ulps=2, creates=True)


def shift(name):
    cases = [Case(T(4, 5)), Case(T(3, 5), axes=-1), Case(T(0, 3))]
    return Record(f"fft.{name}", getattr(np.fft, name), cases, ANY)


RECORDS = [
    *(transform(name, ONE_AXIS) for name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")),
    *(transform(name, TWO_AXES) for name in ("fft2", "ifft2", "rfft2", "irfft2")),
    *(transform(name, ALL_AXES) for name in ("fftn", "ifftn", "rfftn", "irfftn")),
    *map(frequencies, ("fftfreq", "rfftfreq")),
    *map(shift, ("fftshift", "ifftshift")),
]
