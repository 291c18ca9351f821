"""What is on disk: manifests, feature stores and their specs."""
