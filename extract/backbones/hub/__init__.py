"""Video and image models from huggingface.co, run by transformers."""

from dataclasses import replace
from functools import partial

from extract.backbones.base import Backbone, BackboneKind, BackboneRequest

PREFIX = "hf/"


def _load(request: BackboneRequest, repository: str | None = None) -> Backbone:
    # Importing transformers takes seconds, which `longact list` need not wait for.
    from extract.backbones.hub.loading import load_model

    return load_model(repository or request.name.removeprefix(PREFIX), request)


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
