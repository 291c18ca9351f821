"""Faster forms of convolution for inference, which the backbones are tuned with."""
