"""I3D alone on a GPU, at 8x224x224, against eager PyTorch with its defaults."""

import torch

from benchmarks.common import I3D_WEIGHTS, compare, hardware
from extract.backbones.inception import plain_i3d
from extract.embedding import Embedder
from extract.settings import FeatureSettings

BURSTS = 2048


@torch.inference_mode()
def main():
    print(hardware())
    backbone, spec = FeatureSettings(weights=I3D_WEIGHTS).load()
    embedder, eager = Embedder(backbone, spec, "cuda"), plain_i3d(I3D_WEIGHTS).cuda()
    pixels = torch.randint(256, (BURSTS, 8, 224, 224, 3), dtype=torch.uint8, device="cuda")

    def ours():
        for batch in pixels.split(embedder.batch_size):
            embedder.forward(batch)

    def peer():
        for batch in pixels.split(64):
            eager(batch.movedim(-1, 1).contiguous() / 127.5 - 1)

    ours(), peer()
    taken = compare({f"{BURSTS} bursts": ours}, {"eager": peer})
    print(f"{BURSTS / taken:.0f} bursts a second")


if __name__ == "__main__":
    main() if torch.cuda.is_available() else print("I3D on a GPU: not measured, as there is none")
