"""The device's C++ part, which is in backend/."""

from __future__ import annotations

import importlib.util
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, cast

import torch

from hlow._device import building

if TYPE_CHECKING:
    from hlow._device.values import Value


class Backend(Protocol):
    def register_backend(self) -> None: ...

    def use_generator(self, default: torch.Generator, /) -> None: ...

    def keep_decomposing(self, name: str, /) -> None:
        """For a composite operator that the device has a kernel for."""

    def stop_releasing(self) -> None:
        """Tensors that die from now on leave their values alone."""

    def queue(self) -> int:
        """That of the current stream. Each thread starts in one of its own."""

    def claim(self, name: str, /) -> None:
        """Gives an operator the backend's kernel, though it may have one for any device."""

    def scalar_type(self, tensor: torch.Tensor, /) -> int: ...

    def wrap(self, value: Value, /) -> torch.Tensor:
        """A tensor on a new storage, which the value fills."""

    def wrap_view(
        self, value: Value, base: torch.Tensor, storage: torch.UntypedStorage | None, /
    ) -> torch.Tensor:
        """The storage is by default the base's."""

    def use_recorder(self, replay: Any, learn: Any, note_error: Any, /) -> None: ...

    def assign(self, tensor: torch.Tensor, other: torch.Tensor, /) -> None:
        """The tensor takes the other's storage, layout and value."""

    def value(self, tensor: torch.Tensor, /) -> Value | None:
        """None if it is on another device, or PyTorch itself made it or has changed its layout."""

    def attach(self, tensor: torch.Tensor, value: Value, /) -> None: ...

    def contents(self, storage: torch.UntypedStorage, /) -> tuple[Value | None, int]:
        """The value that fills it, if any does yet, and its bytes."""

    def declare_size(self, storage: torch.UntypedStorage, nbytes: int, /) -> None:
        """For one that was made before its size was known."""

    def has_symbols(self, tensor: torch.Tensor, /) -> bool: ...

    def fill(self, storage: torch.UntypedStorage, value: Value, /) -> None: ...


def _load() -> Backend:
    folder = Path(torch.__file__).parent
    path = building.library_for(folder, str(torch.__version__), torch.version.git_version)
    spec = importlib.util.spec_from_file_location("hlow_backend", path)
    assert spec
    return cast(Backend, importlib.util.module_from_spec(spec))


backend = _load()
