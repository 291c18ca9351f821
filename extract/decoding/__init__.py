"""Decoding only the sampled frames of a video. This runs in child processes without torch."""
