"""Samplers, the runner that drives them, fits and run files."""
