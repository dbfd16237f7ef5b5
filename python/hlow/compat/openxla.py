"""torch.compile(backend="openxla"), which is the hlow backend under torch_xla's name."""

from hlow._compile import backend
from hlow._pytorch.dynamo import take_over_openxla

take_over_openxla(backend)
