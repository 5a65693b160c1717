"""Covariance functions: formulae on two points, whose amplitudes are standard deviations."""
