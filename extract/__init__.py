"""Stage one: clips in, features out."""
