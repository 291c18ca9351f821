"""The commands, data set adapters and demo that put the two stages to work."""
