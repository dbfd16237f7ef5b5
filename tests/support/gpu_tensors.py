"""CUDA tensors for the stand-in, on a machine where PyTorch can make none.

They pass through real DLPack capsules, which name the GPU and carry the stand-in's addresses.
"""

import ctypes
import types

import torch
from torch.utils import _pytree as pytree
from torch.utils import dlpack

from stand_in import DEVICE_BIT

CPU, CUDA = 1, 2
CURRENT_STREAM = 0xC0DE


class OnGpu(torch.Tensor):
    @staticmethod
    def __new__(cls, host, index=0):
        self = torch.Tensor._make_wrapper_subclass(
            cls, host.shape, host.stride(), host.storage_offset(), dtype=host.dtype, device="meta"
        )
        self.host, self.index = host, index
        return self

    is_cpu = is_meta = False
    __torch_function__ = torch._C._disabled_torch_function_impl

    @property
    def device(self):
        return torch.device("cuda", self.index)

    def data_ptr(self):
        return self.host.data_ptr()

    def untyped_storage(self):
        return self.host.untyped_storage()

    def resolve_conj(self):
        return OnGpu(self.host.resolve_conj(), self.index)

    def cpu(self):
        return self.host.clone()

    def __dlpack_device__(self):
        return CUDA, self.index

    @classmethod
    def __torch_dispatch__(cls, op, _types, args=(), kwargs=None):
        index = next(x.index for x in pytree.tree_leaves(args) if isinstance(x, cls))
        result = op(*pytree.tree_map_only(cls, lambda x: x.host, args), **(kwargs or {}))
        return pytree.tree_map_only(torch.Tensor, lambda x: cls(x, index), result)


class Header(ctypes.Structure):
    _fields_ = ("data", ctypes.c_uint64), ("kind", ctypes.c_int32), ("index", ctypes.c_int32)


def header_of(capsule):
    get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return Header.from_address(
        get(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    )


def pretend(monkeypatch):
    """Gives the streams' state: which waited for which, and whether PyTorch's work has finished."""
    streams = types.SimpleNamespace(waits=[], is_idle=True)
    to_capsule, from_capsule = dlpack.to_dlpack, dlpack.from_dlpack

    def lent(tensor):
        header = header_of(capsule := to_capsule(tensor.host))
        header.data, header.kind, header.index = header.data | DEVICE_BIT, CUDA, tensor.index
        return capsule

    def borrowed(capsule):
        header = header_of(capsule)
        assert header.kind == CUDA and header.data & DEVICE_BIT
        index, header.data, header.kind, header.index = (
            header.index,
            header.data ^ DEVICE_BIT,
            CPU,
            0,
        )
        return OnGpu(from_capsule(capsule), index)

    def stream(handle, _device=None):
        return types.SimpleNamespace(
            cuda_stream=handle,
            wait_stream=lambda other: streams.waits.append((handle, other.cuda_stream)),
            record_event=lambda: types.SimpleNamespace(query=lambda: streams.is_idle),
        )

    monkeypatch.setattr(dlpack, "to_dlpack", lent)
    monkeypatch.setattr(dlpack, "from_dlpack", borrowed)
    monkeypatch.setattr(torch.cuda, "ExternalStream", stream)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: stream(CURRENT_STREAM))
    return streams
