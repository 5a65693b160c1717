"""Sums of Gaussian terms: what a term is, each kind, and how they are conditioned together."""
