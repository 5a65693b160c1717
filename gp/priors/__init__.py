"""Gaussian priors on a field: what each must do, the exact ones, and the approximations."""
