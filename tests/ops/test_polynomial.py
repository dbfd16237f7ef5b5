from math import nan

import pytest
import torch
from torch import special

from harness import matches_eager
from points import each

CHEBYSHEV = [f"{s}chebyshev_polynomial_{kind}" for s in ("", "shifted_") for kind in "tuvw"]
OTHERS = "hermite_polynomial_h hermite_polynomial_he laguerre_polynomial_l legendre_polynomial_p"


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_every_degree_at_every_point(dtype):
    x = torch.tensor([-3, -1, -0.6, 0, 0.3, 0.9, 1, 1.5, nan], dtype=dtype)
    n = torch.tensor([-2, -0.5, 0, 1, 2, 3.9, 5, 7, 10], dtype=dtype)
    matches_eager(each(" ".join([*CHEBYSHEV, OTHERS]), special), x[:, None].clone(), n)


def test_scalars_and_degrees_too_high_to_climb():
    def functions(x, n):
        return (
            special.chebyshev_polynomial_u(x, 4),
            special.laguerre_polynomial_l(0.5, n),
            special.hermite_polynomial_h(x, 129),
            special.legendre_polynomial_p(x.sign(), 2.0**40),
        )

    matches_eager(functions, torch.tensor([-2, 0.5]), torch.tensor([0, 3]))
