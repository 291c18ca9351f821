"""Video and image models from huggingface.co."""

from dataclasses import replace
from functools import partial

from extract.backbones.base import POOLED, Backbone, BackboneKind, BackboneRequest
from extract.backbones.hub.published import find_published
from extract.weights.hub_folders import locate_folder

PREFIX = "hf/"
GRID = "grid"


def _load(request: BackboneRequest, repository: str | None = None) -> Backbone:
    layer = request.choose_layer([POOLED, GRID] if (request.grid or 1) > 1 else [GRID, POOLED])
    repository = repository or request.name.removeprefix(PREFIX)
    folder = locate_folder(repository, request.weights, request.revision)
    if published := find_published(folder, layer, request):
        return published
    # Importing transformers takes seconds.
    from extract.backbones.hub.loading import load_model

    return load_model(folder, layer, request)


def _named(repository: str, shape: str, licence: str) -> BackboneKind:
    return BackboneKind(
        load=partial(_load, repository=repository),
        shape=shape,
        weights_source=f"huggingface.co/{repository}",
        licence=licence,
    )


XCLIP = _named("microsoft/xclip-base-patch32", "16x1x1x768", "MIT")
VJEPA2 = _named("facebook/vjepa2-vitl-fpc64-256", "16x1x1x1024", "MIT")
SIGLIP2 = _named("google/siglip2-base-patch16-224", "16x1x1x768", "Apache-2.0")
ANY_MODEL = replace(_named("ORG/NAME", "16x1x1xC", "see the model's page"), load=_load)
