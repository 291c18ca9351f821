"""Stage two: training and evaluating heads, the networks that classify stored features."""
