import numpy as np
import scipy.signal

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


def hann_window(length, periodic=True):
    return scipy.signal.windows.hann(length, sym=not periodic)


def stft(x, n_fft, hop_length, window):
    padded = np.pad(x, [(0, 0), (n_fft // 2,) * 2], "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, n_fft, -1)[:, ::hop_length]
    return np.fft.rfft(frames * window).mT


def istft(x, n_fft, hop_length, window):
    frames = np.fft.irfft(x.mT, n_fft) * window
    places = np.add.outer(np.arange(x.shape[-1]) * hop_length, np.arange(n_fft)).ravel()
    envelope = np.bincount(places, np.tile(window**2, x.shape[-1]))
    sums = np.array([np.bincount(places, signal.ravel()) for signal in frames])
    return (sums / envelope)[:, n_fft // 2 : -n_fft // 2]


def framed(reference, x, dtypes, result, window):
    case = Case(x, 8, 3, window=window)
    return Record(f"fft.{reference.__name__}", reference, [case], dtypes, result, ulps=4, terms=8)


RECORDS = [
    Record(
        "fft.hann_window",
        hann_window,
        [Case(8), Case(7, False), Case(1), Case(0)],
        REAL[:3],
        terms=4,
        creates=True,
    ),
    framed(stft, T(2, 14), REAL[:2], spectrum_dtype, T(8, low=0.5, high=1)),
    framed(istft, T(2, 5, 4), ANY[-2:], signal_dtype, np.arange(1, 9, dtype=np.float32) / 8),
    *(transform(name, ONE_AXIS) for name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")),
    *(transform(name, TWO_AXES) for name in ("fft2", "ifft2", "rfft2", "irfft2")),
    *(transform(name, ALL_AXES) for name in ("fftn", "ifftn", "rfftn", "irfftn")),
    *map(frequencies, ("fftfreq", "rfftfreq")),
    *map(shift, ("fftshift", "ifftshift")),
]
