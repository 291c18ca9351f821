"""Stage two: features in, predictions out."""
