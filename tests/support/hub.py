"""Tiny untrained transformers models, and a model's features as transformers alone gives them."""

import numpy as np
import torch
import transformers as tf

SMALL = {
    "hidden_size": 24,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 32,
    "initializer_range": 0.3,
}
PICTURES = SMALL | {"image_size": 32, "patch_size": 8}
TEXT = SMALL | {"vocab_size": 8, "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 1}
SQUARE = {"height": 32, "width": 32}
CROPPED = {"size": {"shortest_edge": 37}, "crop_size": SQUARE}
MIT = {"mit_hidden_size": 16, "mit_intermediate_size": 16, "mit_num_attention_heads": 2}
PRISM = {
    **{k: v for k, v in SMALL.items() if k != "num_hidden_layers"},
    **{"num_spatial_layers": 1, "num_temporal_layers": 1, "num_auxiliary_layers": 1},
    **{"image_size": 32, "num_frames": 4, "tubelet_size": [1, 8, 8]},
}

# By family, a function that makes its model and processor.
TINY = {
    "xclip": lambda: (
        tf.XCLIPModel(
            tf.XCLIPConfig(
                text_config=TEXT,
                vision_config=PICTURES | MIT | {"num_frames": 4},
                projection_dim=16,
                prompt_layers=1,
            )
        ),
        tf.VideoMAEImageProcessor(**CROPPED),
    ),
    "siglip": lambda: (
        tf.SiglipModel(tf.SiglipConfig(text_config=TEXT, vision_config=PICTURES)),
        tf.SiglipImageProcessor(size=SQUARE),
    ),
    "vjepa2": lambda: (
        tf.VJEPA2Model(
            tf.VJEPA2Config(**PICTURES, crop_size=32, pred_hidden_size=24, pred_num_hidden_layers=1)
        ),
        tf.VJEPA2VideoProcessor(crop_size=SQUARE),
    ),
    "videomae": lambda: (
        tf.VideoMAEForVideoClassification(tf.VideoMAEConfig(**PICTURES, num_frames=4)),
        tf.VideoMAEImageProcessor(**CROPPED),
    ),
    "videoprism": lambda: (
        tf.VideoPrismVisionModel(tf.VideoPrismVisionConfig(**PRISM)),
        tf.LlavaOnevisionVideoProcessor(size=SQUARE, do_normalize=False),
    ),
    "timesformer": lambda: (
        tf.TimesformerModel(tf.TimesformerConfig(**PICTURES, num_frames=4)),
        tf.VideoMAEImageProcessor(**CROPPED),
    ),
    "vivit": lambda: (
        tf.VivitModel(tf.VivitConfig(**SMALL, image_size=32, num_frames=4, tubelet_size=[2, 8, 8])),
        tf.VivitVideoProcessor(**CROPPED),
    ),
    "dinov3": lambda: (
        tf.DINOv3ViTModel(tf.DINOv3ViTConfig(**PICTURES, num_register_tokens=4)),
        tf.DINOv3ViTImageProcessor(size=SQUARE),
    ),
    "vit": lambda: (
        tf.ViTForImageClassification(tf.ViTConfig(**PICTURES)),
        tf.ViTImageProcessor(size=SQUARE),
    ),
    "convnext": lambda: (
        tf.ConvNextModel(tf.ConvNextConfig(num_stages=2, hidden_sizes=[8, 24], depths=[1, 1])),
        tf.ConvNextImageProcessor(size={"shortest_edge": 32}),
    ),
}


def save_tiny(family, folder):
    torch.manual_seed(0)
    for part in TINY[family]():
        part.save_pretrained(folder)
    return folder


@torch.no_grad()
def own_features(folder, pictures):
    """The pooled features of one burst, by each family's documented way of calling it."""
    model = tf.AutoModel.from_pretrained(folder, use_kernels=False)
    kind = model.config.model_type
    for_video = (folder / "video_preprocessor_config.json").exists()
    processor = (tf.AutoVideoProcessor if for_video else tf.AutoImageProcessor).from_pretrained(
        folder
    )
    inputs = processor(list(pictures), return_tensors="pt")
    if kind == "xclip":
        frames = inputs["pixel_values"].flatten(end_dim=-4)
        features = model.vision_model(frames).pooler_output.mean(dim=0)
    elif kind == "siglip":
        features = model.get_image_features(**inputs).pooler_output
    elif kind == "vjepa2":
        features = model.get_vision_features(**inputs).mean(dim=1)
    elif kind in ("videomae", "videoprism_vision_model"):
        features = model(**inputs).last_hidden_state.mean(dim=1)
    elif kind in ("timesformer", "vit"):
        features = model(**inputs).last_hidden_state[:, 0]
    else:
        features = model(**inputs).pooler_output
    return np.ravel(features.numpy())
