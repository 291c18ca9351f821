"""Finding and reading pretrained weights. They are never random and never a silent substitute."""
