"""The tensors of the device, and their ways to and from the host."""

from __future__ import annotations

import copy
import math
import weakref
from collections import OrderedDict
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, ClassVar

import torch
from torch._ops import OpOverload
from torch._subclasses import FakeTensor

from hlow import _torch
from hlow._device import numbers
from hlow._device.sizes import CONJUGATE, NEGATE, Type
from hlow._device.trace import current
from hlow._device.values import Value
from hlow._error import Error

Handler = Callable[[Sequence[Any], dict[str, Any]], Any]

DEVICE = torch.device("hlow", 0)
_SMALL = 1 << 20  # Elements that are quicker to download than a program is to compile.

_make_wrapper = torch.Tensor._make_wrapper_subclass
_plain_data = torch._C.TensorBase.__dict__["data"]


class Tensor(torch.Tensor):
    """It has PyTorch's metadata and no memory. `_value` stands for its elements."""

    _value: Value
    _handlers: ClassVar[dict[int, Handler]] = {}  # By id, as an operator is slow to hash.
    _handler_for: ClassVar[Callable[[OpOverload], Handler]]

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, op: OpOverload, _: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if not (handler := cls._handlers.get(id(op))):
            handler = cls._handlers[id(op)] = cls._handler_for(op)
        return handler(args, kwargs or {})

    # With these two, Module.to() keeps each parameter the object that it was, and tied ones tied.

    def __tensor_flatten__(self) -> tuple[list[str], torch.dtype]:
        return ["_storage_identity"], self.dtype

    @staticmethod
    def __tensor_unflatten__(
        inner: dict[str, Any], dtype: torch.dtype, shape: Any, strides: Any
    ) -> torch.Tensor:
        """Dynamo comes here, and is given a fake tensor with nothing of ours about it."""
        identity = inner["_storage_identity"]
        if not isinstance(identity, FakeTensor):
            raise Error("only torch.compile can trace tensors on the hlow device", "unsupported")
        with identity.fake_mode:
            return torch.empty_strided(shape, strides, dtype=dtype, device=DEVICE)

    def _is_view(self) -> bool:
        """Dynamo would try to take the same view of a fake base, and expect one of ours."""
        return False

    @property
    def _storage_identity(self) -> torch.Tensor:
        """By it, libraries that save checkpoints tell which tensors share memory."""
        root = self._value.root()
        if root.identity is None:
            root.identity = torch.empty(1, dtype=torch.uint8, device="cpu")
        return root.identity

    def storage(self) -> Any:
        """There is none, but safetensors asks for its address."""
        return SimpleNamespace(data_ptr=self._storage_identity.data_ptr)

    @property
    def data(self) -> torch.Tensor:
        return _plain_data.__get__(self)  # type: ignore[no-any-return]

    @data.setter
    def data(self, other: torch.Tensor) -> None:
        if isinstance(other, Tensor):
            rebind(self, other)
            return
        # Module.cpu() comes here, and this tensor must stop being one of ours.
        plain = other.detach().requires_grad_(self.requires_grad)
        if self.__dict__.pop("_is_param", False):
            plain = torch.nn.Parameter(plain, self.requires_grad)
        gradient, self.grad = self.grad, None
        plain.__dict__.update(self._attributes())
        torch.utils.swap_tensors(self, plain)
        if gradient is not None:
            gradient.data = gradient.to(other.device, other.dtype)
            self.grad = gradient

    def tolist(self) -> Any:
        return download(self).tolist()

    def numpy(self, *, force: bool = False) -> Any:
        if not force:
            raise TypeError("a tensor on the hlow device has no NumPy array; call .cpu() first")
        return download(self).numpy()

    def __repr__(self) -> str:  # type: ignore[override]
        on_host = download(self)
        if not on_host.numel():
            return repr(on_host).replace("[]", f"[], device='{DEVICE}'", 1)
        contents = torch._tensor_str._tensor_str(on_host, len("tensor("))
        text: str = torch._tensor_str._str(self, tensor_contents=contents)
        if isinstance(self, torch.nn.Parameter):
            return "Parameter containing:\nt" + text.removeprefix("Parameter(")[1:-1]
        return "t" + text[1:]

    def __format__(self, specification: str) -> str:
        return format(self.item() if self.dim() == 0 else repr(self), specification)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        """As PyTorch saves any accelerator's tensor: map_location="cpu" opens it without hlow."""
        if isinstance(self, torch.nn.Parameter):
            return torch._utils._rebuild_parameter, (
                self.detach(),
                self.requires_grad,
                OrderedDict(),
            )
        arguments = _download_shared(self), self.dtype, str(DEVICE), self.requires_grad
        return torch._utils._rebuild_device_tensor_from_cpu_tensor, arguments

    def _attributes(self) -> dict[str, Any]:
        return {name: each for name, each in self.__dict__.items() if name != "_value"}

    def __copy__(self) -> torch.Tensor:
        """As in PyTorch, the two share their elements."""
        twin = self.detach().requires_grad_(self.requires_grad)
        twin.__dict__.update(self._attributes())
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        if not self.is_leaf:
            raise Error("only leaves of the autograd graph can be deep-copied; detach it first")
        twin = memo[id(self)] = _copy_shared(self, memo).requires_grad_(self.requires_grad)
        twin.grad = copy.deepcopy(self.grad, memo)
        twin.__dict__.update(copy.deepcopy(self._attributes(), memo))
        return twin


def wrap(value: Value) -> Tensor:
    type = value.type
    shape: Any = type.shape
    strides: Any = type.strides
    offset: Any = type.offset
    if type.symbols:
        shape, strides = [*map(numbers.to_torch, shape)], [*map(numbers.to_torch, strides)]
        offset = numbers.to_torch(offset)
    tensor: Tensor = _make_wrapper(
        Tensor, shape, strides, offset, None, type.dtype, torch.strided, DEVICE
    )
    tensor._value = value
    if type.flips:
        torch._C._set_conj(tensor, CONJUGATE in type.flips)
        torch._C._set_neg(tensor, NEGATE in type.flips)
    return tensor


def wrap_view(value: Value, base: torch.Tensor) -> Tensor:
    # A view shares its base's version counter, which only tensors made for inference lack.
    if base.is_inference() == torch.is_inference_mode_enabled():
        view = wrap(value)
    else:
        with torch._C._InferenceMode(base.is_inference()):
            view = wrap(value)
    # The storage has no memory, but PyTorch tells aliases by it.
    torch._functionalize_unsafe_set(view, base)
    return view


def rebind(tensor: Tensor, other: Any) -> Tensor:
    """Makes the tensor an alias of the other, with its shape and strides."""
    twin = wrap_view(other._value, tensor)
    torch._functionalize_unsafe_set(twin, other)
    _plain_data.__set__(tensor, twin)
    tensor._value = other._value
    return tensor


# ---- Transfers


def upload(tensor: torch.Tensor) -> Value:
    value = Value(Type.dense(tensor.dtype, tuple(tensor.shape)))
    with current.lock:
        value.buffer = current.upload(tensor)
    return value


def _read(value: Value) -> torch.Tensor:
    """With the value's strides, if those leave no gaps."""
    buffer = current.buffer_of(value)
    type = current.concrete(value.type)
    model = torch.empty_strided(type.shape, type.strides, dtype=type.dtype, device="meta")  # type: ignore[arg-type]
    tensor = torch.empty_like(model, device="cpu")
    buffer.read(_torch.describe(tensor))
    return tensor


def _is_strided_view(view: Value, root: Value) -> bool:
    """Whether as_strided can take it from a copy of the root."""
    if view.type.symbols or root.type.symbols or root.type.flips or view.type.flips:
        return False
    return view.follows_strides and view.type.dtype == root.type.dtype


def _is_quicker_on_host(view: Value, root: Value) -> bool:
    """Whether to download the root and take the view there, rather than compile a program."""
    if not _is_strided_view(view, root):
        return False
    whole, part = (math.prod(each.type.shape) for each in (root, view))  # type: ignore[arg-type]
    return bool(whole <= max(_SMALL, 2 * part))


def download(tensor: Tensor) -> torch.Tensor:
    """A new tensor on the CPU, which autograd knows nothing of."""
    value, root = tensor._value, tensor._value.root()
    with current.lock:
        if root is not value and _is_quicker_on_host(value, root):
            whole = _read(root)
            if whole.stride() == root.type.strides:
                offset = value.type.offset - root.type.offset  # type: ignore[operator]
                return whole.as_strided(tensor.shape, tensor.stride(), offset).clone()
        return _read(value)


# ---- Copies in which tensors that share a storage still do


def _download_shared(tensor: Tensor) -> torch.Tensor:
    """A view of the root's copy on the CPU, which lives for as long as a pickler holds it."""
    value, root = tensor._value, tensor._value.root()
    with current.lock:
        if not _is_strided_view(value, root):
            return download(tensor)
        storage = root.saved() if root.saved else None
        if storage is None:
            whole = _read(root)
            if whole.stride() != root.type.strides:
                return download(tensor)
            storage = whole.untyped_storage()
            root.saved = weakref.ref(storage)
    offset = value.type.offset - root.type.offset  # type: ignore[operator]
    empty = torch.empty(0, dtype=tensor.dtype, device="cpu")
    return empty.set_(storage, offset, tensor.shape, tensor.stride())


def _copy_shared(tensor: Tensor, memo: dict[int, Any]) -> torch.Tensor:
    """The same view of a copy of the root. PyTorch copies a parameter by itself."""
    root = tensor._value.root()
    if isinstance(tensor, torch.nn.Parameter):
        return tensor.detach().clone()
    if id(root) not in memo:
        memo[id(root)] = wrap(root).clone()
        memo.setdefault(id(memo), []).append(
            root
        )  # As in the copy module, this keeps its id taken.
    whole = memo[id(root)]
    if whole._value.type is not root.type:  # It has gaps, which a clone closes.
        return tensor.detach().clone()
    return wrap_view(tensor._value.onto(whole._value), whole)
