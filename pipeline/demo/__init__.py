"""Drawn videos, so that the whole pipeline can run with no data set at hand."""
