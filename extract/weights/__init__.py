"""Finding and reading pretrained weights. Missing ones are an error, never silently replaced."""
