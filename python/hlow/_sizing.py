"""How a program treats sizes that vary: the options `shapes` and `buckets`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from hlow._error import Error, choose

Shapes = Literal["auto", "specialised", "bounded"]
Buckets = (
    Literal["powers_of_two"] | Sequence[int] | Mapping[str, Mapping[int, Sequence[int]]] | None
)


class Sizing(NamedTuple):
    """The fields of hlow_program_options that are about sizes."""

    specialised: bool = False
    sizes_vary: bool = False
    bounded: bool = False
    powers_of_two: bool = False
    buckets: Sequence[int] = ()
    input_buckets: Sequence[tuple[str, int, list[int]]] = ()


def _by_input(
    buckets: Mapping[str, Mapping[int, Sequence[int]]],
) -> list[tuple[str, int, list[int]]]:
    for name, dims in buckets.items():
        if not isinstance(dims, Mapping):
            raise Error(f"the buckets of input {name!r} must be by dimension, as in {{0: [1, 8]}}")
    return [(name, dim, [*sizes]) for name, dims in buckets.items() for dim, sizes in dims.items()]


def sizing(shapes: Shapes, buckets: Buckets) -> Sizing:
    choose("shapes", shapes, {"auto": 0, "specialised": 1, "bounded": 2})
    chosen = Sizing(specialised=shapes == "specialised", bounded=shapes == "bounded")
    if isinstance(buckets, str):
        return chosen._replace(powers_of_two=bool(choose("buckets", buckets, {"powers_of_two": 1})))
    if isinstance(buckets, Mapping):
        return chosen._replace(input_buckets=_by_input(buckets))
    return chosen._replace(buckets=[*(buckets or ())])
