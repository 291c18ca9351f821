"""The data on disk: manifests, which list clips, and Zarr stores, which hold their features."""
