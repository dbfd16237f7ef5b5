import pytest
import torch
from torch import fft

from harness import fails_like_eager, matches_eager, randn

aten = torch.ops.aten


def transforms(x, z):
    return (
        [f(z, n, 1, "ortho") for f in (fft.fft, fft.irfft, fft.hfft) for n in (1, 2, 7)],
        [f(x, 5, 0, "forward") for f in (fft.ifft, fft.rfft, fft.ihfft, fft.irfft)],
        [f(z) for f in (fft.fftn, fft.ifftn, fft.irfftn, fft.hfftn)],  # More than three dimensions.
        [f(x, (-1, 3), (3, 0)) for f in (fft.rfft2, fft.ihfft2, fft.hfft2)],
        fft.irfftn(z, (4, -1)),
        fft.fftn(x, dim=()),
    )


@pytest.mark.parametrize("core", [False, True])
def test_transforms(core):
    z = randn(2, 3, 2, 3, 4, dtype=torch.complex128)
    matches_eager(transforms, z.real.clone(), z, core=core)


def test_integers_become_floats():
    matches_eager(lambda n: (fft.rfft(n), fft.ifft(n > 0)), randn(6, dtype=torch.int16))


def test_primitives():
    def primitives(x, z):
        return (
            aten._fft_r2c(x, [1, 0], 2, False),
            aten._fft_c2c(z, [0], 0, False),
            aten._fft_c2r(z, [0, 1], 1, 7),
            torch.ops.prims.fft_r2c(x, dim=[1], onesided=True),
            torch.ops.prims.fft_c2c(z, dim=[1], forward=False),
            torch.ops.prims.fft_c2r(z, dim=[1], last_dim_size=6),
        )

    matches_eager(primitives, randn(3, 4), randn(3, 4, dtype=torch.complex64))


def test_shifts_and_frequencies():
    def shifted(x):
        return (
            [f(x, dim) for f in (fft.fftshift, fft.ifftshift) for dim in (None, 0, (1, 1))],
            fft.fftshift(x[:0]),
            [f(n, 0.3) for f in (fft.fftfreq, fft.rfftfreq) for n in (1, 4, 5)],
            fft.fftfreq(7, dtype=torch.float64),
        )

    matches_eager(shifted, randn(5, 3, dtype=torch.int8))


def test_short_time_transforms():
    def there_and_back(x, z, window):
        spectrum = torch.stft(x, 8, 3, 5, window, normalized=True, return_complex=True)
        both_sides = torch.stft(z, 5, 2, window=window, pad_mode="circular")
        return (
            spectrum,
            both_sides,
            torch.stft(x, 8, 2, 5, window, center=False, return_complex=False),
            torch.stft(x, 9, 2, 5, window, center=False, return_complex=True, align_to_window=True),
            aten.stft.center(x[0], 5, 2, 5, window, True, "replicate", False, False, True),
            [torch.istft(spectrum, 8, 3, 5, window, normalized=True, length=n) for n in (None, 9)],
            torch.istft(both_sides, 5, 2, window=window, length=30, return_complex=True),
            torch.istft(both_sides, 5, 2, window=window, center=False),
        )

    z = randn(20, dtype=torch.complex64)
    matches_eager(there_and_back, randn(2, 21), z, randn(5).abs() + 0.5)


def test_windows_that_leave_gaps():
    def inverse(spectrum, window):
        return torch.istft(spectrum, 4, 4, window=window)

    spectrum = randn(3, 4, dtype=torch.complex64)
    fails_like_eager(inverse, spectrum, torch.hann_window(4), match="add up to zero")


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_tapers(dtype):
    def tapers():
        names = ["hann", "hamming", "blackman", "bartlett", "kaiser"]
        return (
            [
                getattr(torch, f"{name}_window")(n, periodic, dtype=dtype)
                for name in names
                for n, periodic in [(0, True), (1, False), (10, True), (10, False)]
            ],
            torch.hamming_window(9, True, 0.6, 0.3, dtype=dtype),
            torch.kaiser_window(9, False, 3.0, dtype=dtype),
        )

    matches_eager(tapers)
