"""torch.compile(backend="openxla"), which is the hlow backend under torch_xla's name."""

# Imported now, as PyTorch registers that name here, and would refuse to once it is taken.
import torch._dynamo.backends.torchxla  # noqa: F401
from torch._dynamo.backends.registry import _COMPILER_FNS

from hlow._compile import backend

_COMPILER_FNS["openxla"] = _COMPILER_FNS["openxla_eval"] = backend
