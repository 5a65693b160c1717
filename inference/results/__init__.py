"""A `Fit`, and the numbers that judge it."""
