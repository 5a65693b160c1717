"""The samplers, the runner that drives them, and `sample`."""
