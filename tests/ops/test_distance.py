from math import inf, nan

import pytest
import torch
import torch.nn.functional as F

from harness import matches_eager, randn

ORDERS = [0, 1, 2, 0.5, 3, inf]


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.complex64])
def test_vector_norms(dtype):
    def norms(x):
        norm = torch.linalg.vector_norm
        return [norm(x, p, 1) for p in [*ORDERS, -1, -inf]], norm(x[:0]), norm(x[0, 0], 0)

    x = torch.tensor([[300, -400, 2], [0, -4, 0], [1, nan, 2], [inf, 1, 0]], dtype=dtype)
    matches_eager(norms, x)


def test_a_lone_element_does_not_overflow():
    matches_eager(
        lambda x: (x.norm(), x.norm(3), torch._foreach_norm([x, x[0]], 1)), randn(1) * 1e30
    )


def test_distances_between_rows():
    def distances(x, many):
        return (
            [(torch.cdist(x, x[1:], p), F.pdist(x, p)) for p in ORDERS],
            F.pdist(x[:1]),
            torch.cdist(x[:, :0], x[:, :0], inf),
            torch.cdist(many, x[1:] + 5),
        )

    x = randn(4, 3)
    x[0, 1] = nan
    matches_eager(distances, x, randn(2, 30, 3, seed=1))


def test_zero_vectors_and_broadcasting():
    def angles(x, y, whole):
        return (
            F.cosine_similarity(x, y),
            F.cosine_similarity(x, whole[:, :1]),
            F.pairwise_distance(whole, whole.flip(0), keepdim=True),
            torch.dist(x, whole, 3),
            x.renorm(1, 0, 0.5),
        )

    x = randn(3, 4)
    x[1] = 0
    matches_eager(angles, x, randn(4, dtype=torch.float64).float(), randn(3, 4, dtype=torch.uint8))
