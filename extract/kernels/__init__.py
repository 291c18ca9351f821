"""Faster forms of convolution for inference, used by the backbones' `tune` functions."""
