"""Running a backbone on a device: bursts of uint8 pictures in, float16 feature maps out."""

import logging
import threading
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from extract.backbones import Backbone
from extract.precision import safe_precision, trial_pixels
from longact_runtime.cores import torch_threads
from longact_runtime.devices import choose_device
from stores.errors import LongactError, SettingsError, first_line
from stores.spec import FeatureSpec

Pictures = Sequence[NDArray[np.uint8]] | NDArray[np.uint8]

GPU_BATCH_PIXELS = 32 * 8 * 224 * 224
# A core works fastest on about as much as stays in its cache.
CPU_BATCH_PIXELS = 224 * 224

log = logging.getLogger("longact")


def has_bfloat16() -> bool:
    is_allowed = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return is_allowed and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


class Embedder:
    """Runs a backbone on bursts. Several threads may call it at once.

    It computes in float16 on CUDA, and in float32 on a CPU (or bfloat16, with `spec.fast`).
    A backbone that `may_need_float32` gets half precision on CUDA only if a trial shows it safe.
    Every batch has the same shape, so a burst's features do not depend on the rest of its batch.
    """

    blank_map: NDArray[np.float16]
    """The features of a black burst."""

    # The first burst packs the weights for the number of threads that it runs on. The engine's
    # runners have one each, and are up to three times slower with weights packed for more.
    @torch_threads(at_most=1)
    def __init__(
        self,
        backbone: Backbone,
        spec: FeatureSpec,
        device: str = "auto",
        batch_size: int | None = None,
    ) -> None:
        self.spec = spec
        self.device = torch.device(choose_device(device))
        self.on_gpu = self.device.type == "cuda"
        self.device_name = torch.cuda.get_device_name(self.device) if self.on_gpu else "cpu"
        # Without the processor's own instructions for it, bfloat16 is slower than float32.
        use_bf16 = spec.fast and has_bfloat16()
        self.dtype = torch.float16 if self.on_gpu else torch.bfloat16 if use_bf16 else torch.float32
        self._blank_frames = min(spec.burst_frames, backbone.blank_frames or spec.burst_frames)
        pixels = GPU_BATCH_PIXELS if self.on_gpu else CPU_BATCH_PIXELS
        self.batch_size = batch_size or min(
            256, max(1, pixels // (spec.burst_frames * spec.size**2))
        )
        # Repeated along a row of pixels, since broadcasting three values vectorises poorly.
        mean, std = (torch.tensor(x).expand(spec.size, 3).flatten() for x in (spec.mean, spec.std))
        self._scale = (1 / (255 * std)).to(self.device)
        self._shift = (-mean / std).to(self.device)
        self._thread_local = threading.local()
        self.map_shape = self._start(backbone)

    def __call__(self, bursts: Sequence[Pictures]) -> NDArray[np.float16]:
        """Return bursts x height x width x channels. Halves the batch if GPU memory runs out."""
        maps, done = [], 0
        while done < len(bursts):
            size = self.batch_size
            try:
                maps.append(self._run(bursts[done : done + size], size))
                done += size
            except torch.OutOfMemoryError as error:
                if size == 1:
                    raise LongactError(
                        f"{self.device} has too little memory for even one burst"
                    ) from error
                self.batch_size = min(self.batch_size, size // 2)
                log.warning("%s is out of memory; batches are now %d", self.device, size // 2)
        return maps[0] if len(maps) == 1 else np.concatenate(maps)

    @torch.inference_mode()
    def forward(self, pixels: Tensor) -> Tensor:
        """Embed uint8 pixels (batch x frames x height x width x 3) that are on the device."""
        normalised = torch.empty_like(pixels, dtype=self.dtype)
        torch.addcmul(self._shift, pixels.flatten(-2), self._scale, out=normalised.flatten(-2))
        maps = self._network(normalised.movedim(-1, 1))
        if (grid := self.spec.grid) is not None:
            if grid > maps.shape[-1]:
                raise SettingsError(f"grid is {grid}, but the backbone gives {maps.shape[-1]}")
            pool = F.adaptive_max_pool2d if self.spec.pooling == "max" else F.adaptive_avg_pool2d
            maps = pool(maps, grid)
        return maps.movedim(1, -1).to(torch.float16).contiguous()

    def _start(self, backbone: Backbone) -> tuple[int, ...]:
        """Use the tuned network if it runs, else the plain one. Returns a feature map's shape."""
        plain, problem = backbone.plain_network(), None
        if self.on_gpu and backbone.may_need_float32:
            self._check_precision(plain)
        if backbone.tune:
            try:
                return self._warm_up(backbone.tune(plain))
            except LongactError:
                raise
            except Exception as error:  # it calls private parts of torch and numba, which change
                problem = f"{type(error).__name__}: {first_line(error)}"
        name = self.spec.backbone
        try:
            map_shape = self._warm_up(plain)
        except LongactError:
            raise
        except (RuntimeError, AssertionError, ValueError) as error:
            shape = f"{self.spec.burst_frames}x{self.spec.size}x{self.spec.size}"
            raise SettingsError(f"{name} cannot run on {shape} ({error})") from error
        if problem:
            log.warning("Using the slower plain %s, as the tuned one fails (%s)", name, problem)
        return map_shape

    def _check_precision(self, network: nn.Module) -> None:
        spec = self.spec
        mean, std = (torch.tensor(x).view(3, 1, 1, 1) for x in (spec.mean, spec.std))
        bursts = (trial_pixels(spec.burst_frames, spec.size) - mean) / std
        self.dtype = torch.float32
        with suppress(RuntimeError, ValueError):  # if it cannot run at all, the warm-up says so
            self.dtype = safe_precision(network, bursts.to(self.device))

    def _warm_up(self, network: nn.Module) -> tuple[int, ...]:
        self._network = network.eval().requires_grad_(False).to(self.device, self.dtype)
        black = np.zeros((self._blank_frames, self.spec.size, self.spec.size, 3), np.uint8)
        (self.blank_map,) = self([black])
        return self.blank_map.shape

    def _run(self, bursts: Sequence[Pictures], size: int) -> NDArray[np.float16]:
        shape = size, len(bursts[0]), self.spec.size, self.spec.size, 3
        staging = torch.empty(shape, dtype=torch.uint8, pin_memory=self.on_gpu)
        slots = staging.numpy()
        for slot, pictures in zip(slots, bursts, strict=False):
            np.stack(list(pictures), out=slot)
        slots[len(bursts) :] = 0
        if not self.on_gpu:
            return self.forward(staging)[: len(bursts)].numpy()
        # With a stream for each thread, one batch is copied while another is computed.
        if not hasattr(self._thread_local, "stream"):
            self._thread_local.stream = torch.cuda.Stream(self.device)
            torch.cuda.synchronize(self.device)
        with torch.cuda.stream(self._thread_local.stream):
            maps = self.forward(staging.to(self.device, non_blocking=True))
            return maps[: len(bursts)].cpu().numpy()
