"""Inputs and independent references that the tests and benchmarks share."""
