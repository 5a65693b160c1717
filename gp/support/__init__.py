"""Plumbing that knows nothing of Gaussian processes: checks, messages, data and compiling."""
