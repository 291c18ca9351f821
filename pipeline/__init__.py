"""The commands, data set adapters and demo, built on feature extraction and the heads."""
