"""Small programs on the corners of PyTorch's semantics."""

import pytest

from corners import CASES
from harness import assert_call_matches, lowered

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


DYNAMIC = [name for name, build in CASES.items() if "dynamic_shapes" in build()]


@pytest.mark.parametrize(
    ("name", "shapes"),
    [(name, "specialised") for name in CASES] + [(name, "bounded") for name in DYNAMIC],
)
def test_matches_eager(name, shapes):
    case = CASES[name]()
    function, args = case["fn"], case["args"]
    program = lowered(function, *args, dynamic_shapes=case.get("dynamic_shapes"), shapes=shapes)
    for each in [args, *case.get("more_args", [])]:
        assert_call_matches(program, function, each)
