"""Each network alone on a GPU, against eager PyTorch or transformers with its defaults."""

import torch

from benchmarks.common import I3D_WEIGHTS, compare, hardware
from benchmarks.peers.hub_models import HUB_MODELS
from extract.backbones.inception import plain_i3d
from extract.embedding import Embedder
from extract.settings import FeatureSettings

BURSTS = {"i3d": 2048, "xclip": 1024, "siglip2": 2048, "vjepa2": 64}


@torch.inference_mode()
def race(name, count):
    if name == "i3d":
        settings, eager = FeatureSettings(weights=I3D_WEIGHTS), plain_i3d(I3D_WEIGHTS).cuda()
    else:
        model = HUB_MODELS[name]
        settings, eager = FeatureSettings(backbone=name, burst=model.frames), model.load("cuda")
    backbone, spec = settings.load()
    embedder = Embedder(backbone, spec, "cuda")
    shape = count, spec.burst_frames, spec.size, spec.size, 3
    pixels = torch.randint(256, shape, dtype=torch.uint8, device="cuda")

    def ours():
        for batch in pixels.split(embedder.batch_size):
            embedder.forward(batch)

    def peer():
        for batch in pixels.split(2 * embedder.batch_size):
            eager(batch.movedim(-1, 1).contiguous() / 127.5 - 1)

    ours(), peer()
    torch.cuda.synchronize()
    taken = compare({f"{name} in {embedder.dtype}": ours}, {"eager": peer})
    print(f"  {count / taken:.0f} bursts a second")


if __name__ == "__main__":
    print(hardware() if torch.cuda.is_available() else "Not measured, as there is no GPU")
    for name, count in BURSTS.items() if torch.cuda.is_available() else ():
        race(name, count)
