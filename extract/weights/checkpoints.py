"""Reading a file of weights safely, and making sure that it fills the whole network."""

import pickle
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from stores.errors import WeightsError

# What the readers of checkpoints raise when a file is not one.
UNREADABLE = (
    pickle.UnpicklingError,
    struct.error,
    SafetensorError,
    RuntimeError,
    EOFError,
    LookupError,
    OSError,
)


def read_weights(path: Path) -> dict[str, Any]:
    """Read a checkpoint without running any code from it."""
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        content = torch.load(path, map_location="cpu", weights_only=True)
    except UNREADABLE as error:
        raise WeightsError(f"{path}: not a file of plain tensors, or a damaged one") from error
    if not isinstance(content, dict):
        raise WeightsError(f"{path}: holds a {type(content).__name__}, not named tensors")
    return content


def assign_weights(network: nn.Module, weights: Mapping[str, Any], path: Path, name: str) -> None:
    """Load every tensor of `network`, which may be on the meta device, or raise WeightsError."""
    own = {}
    for key, expected in network.state_dict().items():
        if key.endswith("num_batches_tracked"):
            own[key] = torch.tensor(0)
        elif getattr(weights.get(key), "shape", None) == expected.shape:
            own[key] = weights[key].float()
        else:
            shape = "x".join(map(str, expected.shape))
            raise WeightsError(f"{path}: not weights for {name}: it has no '{key}' of {shape}")
    network.load_state_dict(own, assign=True)
    network.eval()


class NoRandomWeights(TorchFunctionMode):
    """Skips random initialisation, which takes a second for VGG16, and tracks what is loaded."""

    def __init__(self) -> None:
        super().__init__()
        self._filled: set[Tensor] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in (nn.init.kaiming_uniform_, nn.init.normal_, Tensor.normal_):
            if isinstance(drawn := args[0] if args else kwargs["tensor"], nn.Parameter):
                return drawn
        elif func is Tensor.copy_:
            self._filled.add(args[0])
        return func(*args, **kwargs)

    def unfilled(self, network: nn.Module) -> set[str]:
        tensors = network.state_dict(keep_vars=True)
        return {name for name, tensor in tensors.items() if tensor not in self._filled}
