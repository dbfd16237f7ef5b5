"""The programs on the corners of PyTorch's semantics, through torch.compile."""

import pytest
import torch

from compiling import compiled, matches_when_compiled, strictly  # noqa: F401
from corners import CASES

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize("name", CASES)
@torch.no_grad()
@torch._dynamo.config.patch(
    capture_scalar_outputs=True, capture_dynamic_output_shape_ops=True, allow_rnn=True
)
def test_matches_eager(name):
    case = CASES[name]()
    # One graph, as whatever Dynamo left out would run in eager and prove nothing.
    run = compiled(case["fn"], fullgraph=True, dynamic="dynamic_shapes" in case)
    for args in [case["args"], *case.get("more_args", [])]:
        matches_when_compiled(case["fn"], *args, run=run)
