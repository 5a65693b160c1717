"""Riemannian metrics, and the Fisher metric of a model."""
