"""What a check found, as objects, as text and as JSON."""

from __future__ import annotations

import dataclasses
import json
import textwrap
from typing import Any, Literal

STAGES = (
    "torch_eval",
    "device_eval",
    "device_diff",
    "can_export",
    "can_convert_to_stablehlo",
    "stablehlo_can_run",
    "stablehlo_diff",
)

Status = Literal["pass", "fail", "not reached"]
Cause = Literal[
    "invalid_case", "missing_lowering", "tolerance", "wrong_value", "export", "plugin", "error"
]

# What each cause means, and what to try.
_CAUSES: dict[Cause, tuple[str, str]] = {
    "invalid_case": (
        "The case is invalid: eager PyTorch gives no single answer to compare with.",
        "Fix the call until it runs on the CPU and gives the same result for the same seed.",
    ),
    "missing_lowering": (
        "A lowering is missing: hlow has no rule for this operator, or for this use of it.",
        "Write it with the operators that `hlow ops` lists, register a decomposition for it, or "
        "add a rule as docs/contributing.md describes.",
    ),
    "tolerance": (
        "The tolerance is too tight for the dtype: judged against a float64 reference, hlow is "
        "about as accurate as eager.",
        "Loosen the tolerance, leave it to the check, or compute in a wider dtype.",
    ),
    "wrong_value": (
        "A wrong value: rounding, judged against a float64 reference, does not explain it.",
        "Check the first node that diverges on its own. If it passes, it is amplifying earlier "
        "rounding. If it fails, see docs/differences.md, then try HLOW_CPU_KERNELS=0 and another "
        "plugin to tell the lowering's fault from the engine's, and report it.",
    ),
    "export": (
        "torch.export cannot capture what the code does. hlow is not involved yet.",
        "Replace branches on data with torch.cond or torch.where, keep state in buffers, and "
        "return tensors or containers of them. The device and torch.compile need no export.",
    ),
    "plugin": (
        "The PJRT plugin could not load, compile or run the program.",
        "See whether `hlow devices` loads it. If the case passes with HLOW_PLUGIN=cpu, give the "
        "text from `program.stablehlo()` to the plugin's vendor.",
    ),
    "error": (
        "It raises here, though it runs in eager PyTorch.",
        "If the code needs the CPU, as .numpy() does, or reads tensors that the check could not "
        "move, pass those as arguments. Otherwise this is a bug in hlow: please report it.",
    ),
}


@dataclasses.dataclass(frozen=True)
class Origin:
    """A place in the user's program. Any part may be unknown."""

    op: str | None = None
    node: str | None = None
    file: str | None = None
    line: int | None = None
    source: str | None = None
    module: str | None = dataclasses.field(default=None, compare=False)  # As "layers.0.norm".

    def __str__(self) -> str:
        parts = [self.file and f"{self.file}:{self.line}", self.op]
        parts += [self.node and f"node {self.node}", self.module and f"module {self.module}"]
        return ", ".join(filter(None, parts)) + (f"\n    {self.source}" if self.source else "")


@dataclasses.dataclass(frozen=True)
class Stage:
    """One stage. A pass has a message only if something was not simply equal to eager's."""

    status: Status
    message: str = ""
    cause: Cause | None = None
    origin: Origin | None = None

    @property
    def meaning(self) -> str | None:
        return self.cause and _CAUSES[self.cause][0]

    @property
    def advice(self) -> str | None:
        return self.cause and _CAUSES[self.cause][1]

    def explain(self) -> str:
        lines = [self.message]
        if self.origin:
            lines.append(f"First at {self.origin}")
        if self.cause:
            lines += [
                textwrap.fill(text, 96) for text in (f"{self.meaning}", f"Try: {self.advice}")
            ]
        return "\n".join(lines)


@dataclasses.dataclass(frozen=True, repr=False)
class Report:
    """The seven stages of one call, by name and in order. It is true if they all passed."""

    name: str
    stages: dict[str, Stage]

    @property
    def ok(self) -> bool:
        return all(stage.status == "pass" for stage in self.stages.values())

    def __bool__(self) -> bool:
        return self.ok

    def to_dict(self) -> dict[str, Any]:
        stages = {
            name: dataclasses.asdict(stage) | {"meaning": stage.meaning, "advice": stage.advice}
            for name, stage in self.stages.items()
        }
        return {"name": self.name, "ok": self.ok, "stages": stages}

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2)

    def __repr__(self) -> str:
        lines = [f"{self.name}: {'ok' if self.ok else 'FAILED'}"]
        for name, stage in self.stages.items():
            lines.append(f"  {name:26}{stage.status}")
            if stage.message:
                lines.append(textwrap.indent(stage.explain(), " " * 6))
        return "\n".join(lines)
