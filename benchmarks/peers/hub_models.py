"""X-CLIP, SigLIP 2 and V-JEPA 2 as transformers runs them."""

from dataclasses import dataclass

from benchmarks.peers.decoders import Framing


@dataclass(frozen=True)
class HubModel:
    repository: str
    frames: int
    framing: Framing
    mean: tuple = (0.485, 0.456, 0.406)
    std: tuple = (0.229, 0.224, 0.225)

    def load(self, device):
        """A function from batch x 3 x frames x size x size to batch x channels x 1 x 1."""
        from transformers import AutoModel

        whole = AutoModel.from_pretrained(self.repository, local_files_only=True)
        model = getattr(whole, "vision_model", whole).to(device)

        def pooled(bursts):
            videos = bursts.transpose(1, 2)
            if model is whole:
                tokens = model.get_vision_features(videos)
            else:
                tokens = model(videos.flatten(0, 1)).pooler_output.unflatten(0, videos.shape[:2])
            return tokens.mean(dim=1)[:, :, None, None]

        return pooled


HUB_MODELS = {
    "xclip": HubModel("microsoft/xclip-base-patch32", 8, Framing()),
    "siglip2": HubModel(
        "google/siglip2-base-patch16-224",
        1,
        Framing(224, None),
        (0.5,) * 3,
        (0.5,) * 3,
    ),
    "vjepa2": HubModel("facebook/vjepa2-vitl-fpc64-256", 16, Framing(256, 292)),
}
