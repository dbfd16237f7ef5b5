"""Small programs on the corners of PyTorch's semantics."""

import pytest

from corners import CASES
from harness import assert_call_matches, lowered

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize("name", CASES)
def test_matches_eager(name):
    case = CASES[name]()
    program = lowered(case["fn"], *case["args"], dynamic_shapes=case.get("dynamic_shapes"))
    for args in [case["args"], *case.get("more_args", [])]:
        assert_call_matches(program, case["fn"], args)
