"""Feature extraction, the pipeline's first stage: decodes clips and runs a backbone on them."""
