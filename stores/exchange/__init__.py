"""Features as a .npy for each clip, the form that other tools read and publish."""

from stores.exchange.exporting import export_features
from stores.exchange.importing import import_features

__all__ = ["export_features", "import_features"]
