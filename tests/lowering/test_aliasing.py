"""Views and writes must reach every alias as they do in eager PyTorch."""

import pytest
import torch
import torch.nn.functional as F

import hlow
from chains import Chain
from harness import assert_call_matches, fails_like_eager, lowered, matches_eager, randn

aten = torch.ops.aten


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("seed", "core"), [(seed, False) for seed in range(12)] + [(seed, True) for seed in range(2)]
)
def test_random_chain(seed, core):
    chain = Chain(seed, core)
    program = lowered(chain, *chain.inputs, core=core)
    for _ in range(2):
        assert_call_matches(program, chain, chain.inputs, rtol=0, atol=0)


# ---- What chance would seldom reach


def test_writes_to_part_of_an_overlapping_view():
    def writes(x):
        windows, repeated, filled = x.clone(), x.clone(), x.clone()
        windows.unfold(1, 3, 1)[:, 1].mul_(2)
        repeated.expand(3, 2, 6)[1, :, ::2].add_(1)
        filled[:, :1].expand(2, 5).fill_(7)
        x.as_strided((3, 4), (2, 1))[::2].neg_()
        return windows, repeated, filled

    matches_eager(writes, randn(2, 6))


def test_refuses_a_write_whose_elements_overlap():
    with pytest.raises(hlow.Error, match="share memory"):
        lowered(lambda x: x.clone().unfold(0, 3, 1).add_(1), randn(6))(randn(6))


@pytest.mark.parametrize(
    "write",
    [lambda x: x[1:].copy_(x[:-1]), lambda x: x.add_(x.t()), lambda x: x.div_(x[0])],
)
def test_refuses_an_operand_that_overlaps_in_part(write):
    fails_like_eager(write, randn(3, 3), match="shares some of its memory")


@pytest.mark.parametrize(
    "write",
    [
        lambda x: x[:, 1:].add_(x[:, :-1]),
        lambda x: x[:, 1:].copy_(x[:, :-1]),
        lambda x: x[1:, :2].mul_(x[:-1, 1:3]),
        lambda x: x.sub_(x[:, :1]),
        lambda x: x[:2, :2].add_(x[:2, :2].t()),
        lambda x: torch.neg(x[:, :-1], out=x[:, 1:]),
        lambda x: torch._foreach_add_([x[:, 1:]], [x[:, :-1]]),
        lambda x: x.addmm_(x, x + 1),
        lambda x: torch.mm(x, x + 1, out=x),
    ],
)
def test_refuses_a_write_that_would_read_what_it_has_written(write):
    """Eager lets these through, and its answer depends on the order of its loops."""
    with pytest.raises(hlow.Error, match="shares some of its memory"):
        lowered(write, randn(4, 4))(randn(4, 4))


def test_overlaps_that_pytorch_allows():
    def writes(x):
        x[:, :-1] = x[:, 1:]
        x[0] += x[1]
        x[:, 2:] += x[:, :2]
        x[:, 1::2] *= x[:, ::2]
        x[:, 1:] -= x[:, :1]
        x[1:, 0] += x[:-1, 1]
        x[:2, :] = x[:2, 1:2]
        x[:] = x[2].clone()
        x.mul_(x)
        return x.clone().fill_(x[0, 1]), x.masked_fill_(x > 1, x[0, 0])

    matches_eager(writes, randn(3, 4))


def test_writes_through_other_dtypes_and_signs():
    def writes(z, x):
        z.conj().imag[0].add_(1)
        z.mH[1].mul_(2j)
        torch.view_as_real(z).as_strided((2, 2), (4, 3), 1).neg_()
        z.conj().resolve_conj().zero_()
        z.resolve_conj()[1, 0].add_(5)
        x.view(torch.int32).bitwise_and_(0x7FFF0000)
        torch.view_as_complex(x.view(3, 2)).mul_(1j)
        return z.conj().as_strided((3,), (2,)) + 0, x[2:].view(torch.int64).as_strided(
            (2,), (1,), 0
        )

    matches_eager(writes, randn(2, 3, dtype=torch.complex64), randn(6))


def test_as_strided_within_a_tensor_that_has_gaps():
    def strided(x):
        x.as_strided((2, 2), (12, 2)).add_(1)
        return x.as_strided((3,), (5,), 9) + 0, x[1].as_strided((2, 2), (1, 1)) + 0

    def given():
        return randn(5, 6)[1:, 1:4]

    program, ours, theirs = lowered(strided, given()), given(), given()
    torch.testing.assert_close((program(ours), ours), (strided(theirs), theirs))
    with pytest.raises(hlow.Error, match="outside the tensor"):
        lowered(lambda x: x.as_strided((4,), (1,)) + 0, given())(given())


@pytest.mark.filterwarnings("ignore:An output with one or more elements was resized")
def test_resizing_keeps_aliases():
    def resizes(x):
        grown, shrunk, reused, other = x.clone(), x.t().clone(), x.clone(), x.new_empty(0)
        row = grown[1]
        grown.resize_(4, 3)[2:] = 1
        grown.mul_(2)
        shrunk.detach().resize_(4).add_(1)
        torch.add(x[0], 1, out=reused.detach())
        other.set_(shrunk[0]).neg_()
        return grown, row, shrunk, reused, other

    matches_eager(resizes, randn(2, 3))


def test_out_gives_the_dtype():
    def outs(x):
        def out(dtype):
            return torch.empty(0, dtype=dtype)

        return (
            torch.arange(2, 7, out=out(torch.float64)),
            torch.eye(2, out=out(torch.int32)),
            torch.full((2,), 1.5, out=out(torch.int64)),
            torch.sum(x, 0, out=out(torch.float32)),
            torch.add(x, x, out=out(torch.float64)),
        )

    matches_eager(outs, randn(9, 2, dtype=torch.bfloat16))


def test_foreach_writes_one_item_at_a_time():
    def writes(x, y):
        torch._foreach_add_([x, y, x], [y, x, y])
        return x + y

    matches_eager(writes, randn(3), randn(3, seed=1))


def test_which_results_are_aliases():
    """A write to each result shows in `x` only if that result is a view."""
    operators = [
        lambda x: x.to(memory_format=torch.channels_last),
        lambda x: x.mT.to(memory_format=torch.contiguous_format),
        lambda x: x.contiguous(memory_format=torch.channels_last),
        lambda x: x[:, :1].contiguous(),
        lambda x: x[..., ::2].reshape(-1),
        lambda x: x[..., ::2].ravel(),
        lambda x: x.type_as(x),
        lambda x: x.conj_physical(),
        lambda x: +x,
        lambda x: F.dropout(x, training=False),
        lambda x: F.pad(x, (0, 0)),
        lambda x: torch.cat([x]),
        lambda x: torch.atleast_3d(x[0, 0]),
        lambda x: torch.broadcast_tensors(x, x[0])[0],
        lambda x: torch.meshgrid(x[0, 0, 0], indexing="ij")[0],
        lambda x: torch.cartesian_prod(x[0, 0, 0]),
        lambda x: torch.einsum("abcc->cba", x),
        lambda x: x[0, 0].diag(),
        lambda x: x.sum_to_size(x.shape),
        lambda x: x.roll(0),
        lambda x: x.rot90(0),
        lambda x: x.repeat(1, 1, 1, 1),
    ]

    def writes(x):
        copies = [x.clone() for _ in operators]
        for operator, t in zip(operators, copies, strict=True):
            operator(t).add_(1)
        return copies

    matches_eager(writes, randn(1, 2, 4, 4))


def test_refuses_to_reshape_an_input_in_place():
    matches_eager(lambda x: x.detach_().squeeze_() + 1, randn(2, 3))
    with pytest.raises(hlow.Error, match="of an input or a weight in place"):
        lowered(lambda x: x.t_() + 1, randn(2, 3))(randn(2, 3))


def test_writes_before_a_failed_check_and_a_size_that_is_read_stay():
    class Counter(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", torch.zeros(()))

        def forward(self, x, index, repeats):
            self.calls += 1
            x += 1
            picked = x[index]
            x += 10
            return picked.repeat_interleave(repeats)

    x, repeats = torch.zeros(3), torch.tensor([2])
    program = lowered(Counter(), x, torch.tensor([0]), repeats)
    assert program(x, torch.tensor([0]), repeats).tolist() == [1, 1]
    with pytest.raises(hlow.Error, match="out of range"):
        program(x, torch.tensor([5]), repeats)
    assert (x.tolist(), program.state_dict()["calls"]) == ([12] * 3, 2)
