"""Exporting and importing features as a .npy file for each clip, the form that other tools use."""

from stores.exchange.exporting import export_features
from stores.exchange.importing import import_features

__all__ = ["export_features", "import_features"]
