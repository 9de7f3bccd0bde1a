import numpy as np
import pytest

import plait as pl
from support import assert_close

fft = pl.fft
FRAMINGS = [
    (16, {}),
    (15, {"hop_length": 4, "normalized": True}),
    (16, {"hop_length": 3, "win_length": 11, "onesided": False}),
    (8, {"hop_length": 8, "center": False}),
]


@pytest.mark.parametrize(("n_fft", "options"), FRAMINGS)
@pytest.mark.parametrize("is_complex", [False, True])
def test_istft_undoes_stft(n_fft, options, is_complex, rng):
    x = pl.asarray(rng.normal(size=(2, 3, 48)))
    x = x + 1j * x[::-1] if is_complex else x
    window = fft.hann_window(options.get("win_length", n_fft)) + 0.1
    spectrum = fft.stft(x, n_fft, window=window, **options)
    back = fft.istft(
        spectrum, n_fft, window=window, length=48, return_complex=is_complex, **options
    )
    assert_close(back, x, atol=1e-12)


@pytest.mark.parametrize(("n_fft", "options"), FRAMINGS)
@pytest.mark.filterwarnings("ignore:The length of signal is shorter")
def test_both_are_pytorchs(n_fft, options, torch, rng):
    x, window = rng.normal(size=(2, 50)), rng.uniform(0.5, 1, options.get("win_length", n_fft))
    ours, theirs = (options | {"window": convert(window)} for convert in (pl.asarray, torch.tensor))
    spectrum = torch.stft(torch.tensor(x), n_fft, return_complex=True, **theirs)
    assert_close(fft.stft(pl.asarray(x), n_fft, **ours), spectrum.numpy(), atol=1e-12)
    spectrum = spectrum * torch.tensor(rng.random(spectrum.shape[-1]))
    # PyTorch refuses to pad past the end of a window that is shorter than its frame.
    for length in (None, 20, 50 if "win_length" in options else 70):
        expected = torch.istft(spectrum, n_fft, length=length, **theirs).numpy()
        assert_close(
            fft.istft(pl.asarray(spectrum.numpy()), n_fft, length=length, **ours),
            expected,
            atol=1e-12,
        )


X = pl.ones(32)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fft.stft(X, 3), "hop_length 0"),
        (lambda: fft.stft(X, 8, win_length=9), "win_length 9"),
        (lambda: fft.stft(X, 8, win_length=4, window=X[:5]), r"the window is \[5\]"),
        (lambda: fft.stft(X, 64, center=False), "no frame of 64"),
        (lambda: fft.stft(X * 1j, 8, onesided=True), "complex signal"),
        (lambda: fft.istft(fft.stft(X, 8), 16), r"\[..., 9, frames\]"),
        (lambda: fft.istft(fft.stft(X, 8), 8, 8, window=fft.hann_window(8)), "uncovered"),
        (lambda: fft.hann_window(-1), "hann_window"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_window_keeps_its_digits_at_the_ends():
    assert_close(fft.hann_window(4096)[[1, -1]], [np.sin(np.pi / 4096) ** 2] * 2)
