"""Running a backbone on a device: bursts of uint8 pictures in, float16 feature maps out."""

import logging
import threading
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from stores.devices import choose_device
from stores.errors import LongactError, SettingsError
from stores.spec import FeatureSpec

Pictures = Sequence[NDArray[np.uint8]] | NDArray[np.uint8]

GPU_BATCH_PIXELS = 32 * 8 * 224 * 224
# A core works fastest on about as much as stays in its cache.
CPU_BATCH_PIXELS = 224 * 224

log = logging.getLogger("longact")


class Embedder:
    """Float32 on the CPU, half precision on CUDA. Several threads may call it at once.

    Every batch has the same shape, so a burst's features do not depend on its neighbours.
    """

    def __init__(
        self,
        network: nn.Module,
        spec: FeatureSpec,
        device: str = "auto",
        batch_size: int | None = None,
    ) -> None:
        self.spec = spec
        self.device = torch.device(choose_device(device, torch.cuda.device_count()))
        self.on_gpu = self.device.type == "cuda"
        # Without the processor's own instructions for it, bfloat16 is slower than float32.
        lowered = spec.fast and torch.cpu._is_avx512_bf16_supported()
        self.dtype = torch.float16 if self.on_gpu else torch.bfloat16 if lowered else torch.float32
        self._burst_shape = (spec.burst_frames, spec.size, spec.size, 3)
        pixels = GPU_BATCH_PIXELS if self.on_gpu else CPU_BATCH_PIXELS
        self.batch_size = batch_size or min(
            256, max(1, pixels // (spec.burst_frames * spec.size**2))
        )
        self._network = network.eval().requires_grad_(False).to(self.device, self.dtype)
        # For a whole row of pixels: three values at a time would leave vector units idle.
        mean, std = (torch.tensor(x).expand(spec.size, 3).flatten() for x in (spec.mean, spec.std))
        self._scale = (1 / (255 * std)).to(self.device)
        self._shift = (-mean / std).to(self.device)
        self._of_thread = threading.local()
        try:
            self.map_shape: tuple[int, ...] = self([np.zeros(self._burst_shape, np.uint8)]).shape[
                1:
            ]
        except (RuntimeError, AssertionError) as error:
            shape = f"{spec.burst_frames}x{spec.size}x{spec.size}"
            raise SettingsError(f"{spec.backbone} cannot run on {shape} ({error})") from error

    def __call__(self, bursts: Sequence[Pictures]) -> NDArray[np.float16]:
        """Bursts x height x width x channels. Running out of GPU memory halves the batch."""
        maps, done = [], 0
        while done < len(bursts):
            size = self.batch_size
            try:
                maps.append(self._run(bursts[done : done + size], size))
                done += size
            except torch.OutOfMemoryError as error:
                if size == 1:
                    raise LongactError(f"{self.device} has no room for even one burst") from error
                self.batch_size = min(self.batch_size, size // 2)
                log.warning("%s is out of memory; batches are now %d", self.device, size // 2)
        return maps[0] if len(maps) == 1 else np.concatenate(maps)

    @torch.inference_mode()
    def forward(self, pixels: Tensor) -> Tensor:
        """From batch x frames x height x width x 3 in uint8, already on the device."""
        normalised = torch.empty_like(pixels, dtype=self.dtype)
        torch.addcmul(self._shift, pixels.flatten(-2), self._scale, out=normalised.flatten(-2))
        maps = self._network(normalised.movedim(-1, 1))
        if (grid := self.spec.grid) is not None:
            if grid > maps.shape[-1]:
                raise SettingsError(f"grid is {grid}, but the backbone gives {maps.shape[-1]}")
            pool = F.adaptive_max_pool2d if self.spec.pooling == "max" else F.adaptive_avg_pool2d
            maps = pool(maps, grid)
        return maps.movedim(1, -1).to(torch.float16).contiguous()

    def _run(self, bursts: Sequence[Pictures], size: int) -> NDArray[np.float16]:
        staging = torch.empty((size, *self._burst_shape), dtype=torch.uint8, pin_memory=self.on_gpu)
        slots = staging.numpy()
        for slot, pictures in zip(slots, bursts, strict=False):
            np.stack(list(pictures), out=slot)
        slots[len(bursts) :] = 0
        if not self.on_gpu:
            return self.forward(staging)[: len(bursts)].numpy()
        # With a stream for each thread, one batch is copied while another is computed.
        if not hasattr(self._of_thread, "stream"):
            self._of_thread.stream = torch.cuda.Stream(self.device)
            torch.cuda.synchronize(self.device)
        with torch.cuda.stream(self._of_thread.stream):
            maps = self.forward(staging.to(self.device, non_blocking=True))
            return maps[: len(bursts)].cpu().numpy()
