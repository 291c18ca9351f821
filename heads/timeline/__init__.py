"""Timelines: learning from annotated recordings when things happen."""
