"""Runs the archives of one OpInfo and dtype in hlow, and says how they did."""

import copy
import dataclasses

import torch
from torch.testing._comparison import default_tolerances
from torch.utils import _pytree as pytree

import hlow
from gpu import gpu_compiler
from opinfo import expectations, properties

# From the best to the worst. "nearer" is outside the tolerance of eager's answer, but no further
# from the float64 answer than eager's is.
VERDICTS = ["absent", "pass", "nearer", "refused", "wrong", "crash"]
# "untraceable" fails with PyTorch's own aot_eager backend too.
GRADIENT_VERDICTS = [*VERDICTS[:3], "untraceable", "fallback", *VERDICTS[3:]]


@dataclasses.dataclass
class Sample:
    index: int
    args: tuple
    kwargs: dict
    expected: list = None  # The leaves of eager's result.
    precise: list = None  # The same in float64, or None.
    after: list = None  # The tensors after eager's call.
    random: bool = False

    @property
    def tensors(self):
        return [x for x in pytree.tree_leaves((self.args, self.kwargs)) if torch.is_tensor(x)]

    def with_tensors(self, tensors):
        rest = iter(tensors)
        return pytree.tree_map_only(
            torch.Tensor, lambda _: next(rest), self.arguments(), is_leaf=is_size
        )

    def arguments(self):
        return self.args, self.kwargs

    def __str__(self):
        def brief(t):
            return f"{str(t.dtype)[6:]}{list(t.shape)}"

        return f"sample {self.index} {pytree.tree_map_only(torch.Tensor, brief, self.arguments())}"


def is_size(x):
    return isinstance(x, torch.Size)


@dataclasses.dataclass
class Case:
    name: str
    dtype: torch.dtype
    overrides: dict  # By dtype: (rtol, atol)
    archives: list = dataclasses.field(default_factory=list)  # (file name, samples)
    unexported: int = 0
    slack: int = 1  # "nearer" allows this many times the error of eager.

    def tolerance(self, dtype):
        rtol, atol = map(max, default_tolerances(dtype), self.overrides.get(dtype, (0, 0)))
        return {"rtol": rtol, "atol": atol}

    def assert_close(self, actual, expected):
        tolerance = self.tolerance(expected.dtype) if torch.is_tensor(expected) else {}
        torch.testing.assert_close(actual, expected, equal_nan=True, **tolerance)


def types(leaves):
    return [(x.dtype, x.shape) if torch.is_tensor(x) else type(x) for x in leaves]


def is_nearer(case, actual, expected, precise):
    if not torch.is_tensor(precise) or precise.shape != actual.shape:
        return False
    if not (actual.is_floating_point() or actual.is_complex()):
        return False
    tolerance = case.tolerance(actual.dtype)
    agrees = torch.isclose(actual, expected, equal_nan=True, **tolerance)
    if not agrees[~(actual.isfinite() & expected.isfinite() & precise.isfinite())].all():
        return False
    ours, eagers = (
        (x.to(precise.dtype) - precise).abs().nan_to_num(0, 0) for x in (actual, expected)
    )
    allowed = (tolerance["atol"] + tolerance["rtol"] * precise.abs()).clamp(
        min=case.slack * eagers.max()
    )
    return bool((agrees | (ours <= allowed)).all())


def judge_sample(case, sample, actual, after):
    """Gives "pass" or "nearer", or raises an AssertionError."""
    assert types(actual) == types(sample.expected), f"{types(actual)} for {types(sample.expected)}"
    if sample.random:
        return "pass"
    for ours, eagers in zip(after, sample.after, strict=True):
        case.assert_close(ours, eagers)
    if case.name in properties.CHECKS:
        properties.CHECKS[case.name](case, sample, actual)
        return "pass"
    verdict = "pass"
    for i, (ours, eagers) in enumerate(zip(actual, sample.expected, strict=True)):
        try:
            case.assert_close(ours, eagers)
        except AssertionError:
            if not sample.precise or not is_nearer(case, ours, eagers, sample.precise[i]):
                raise
            verdict = "nearer"
    return verdict


def judge_archive(case, path, samples, padded):
    inputs = [copy.deepcopy(sample.tensors) for sample in samples]
    sizes = [size for tensors in inputs for tensor in tensors for size in tensor.shape]
    buckets = [max(sizes) + 2] if padded else None
    try:
        results = hlow.load(path, buckets=buckets)(*inputs)
    except hlow.Error as error:
        ours = error.code in ("internal", "engine")
        yield "crash" if ours else "refused", f"{path.name}: {error.op}: {reason(error)}"
        return
    for sample, actual, after in zip(samples, results, inputs, strict=True):
        try:
            yield judge_sample(case, sample, actual, after), str(sample)
        except AssertionError as error:
            yield "wrong", f"{sample}: {' '.join(str(error).split())}"


def compile_archive(path, samples, model):
    """Unless it is of the file as a whole, a refusal has to name the user's line."""
    program = None
    try:
        program = hlow.load(path, plugin=gpu_compiler(), device=model)
        program.compile(*(sample.tensors for sample in samples))
    except hlow.Error as error:
        ours = error.code in ("internal", "engine") or (program and not error.op)
        return "crash" if ours else "refused", f"{path.name}: {error.op}: {reason(error)}"
    return "pass", ""


def worst(verdicts):
    return max(verdicts, key=lambda v: VERDICTS.index(v[0]), default=("absent", ""))


def compile_case(case, directory, model):
    return worst(compile_archive(directory / file, each, model) for file, each in case.archives)


def reason(error):
    return str(error).splitlines()[0].removeprefix(f"{error.file}:{error.line}: ")


def judge_case(case, directory, padded=False):
    """The worst verdict of any sample, and what was said of the first that got it."""
    case.slack = expectations.SLACK.get((case.name, case.dtype), case.slack)
    verdicts = [
        verdict
        for file, samples in case.archives
        for verdict in judge_archive(case, directory / file, samples, padded)
    ]
    return worst(verdicts)
