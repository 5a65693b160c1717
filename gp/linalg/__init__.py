"""Factorisations, and the algebra of a Gaussian prior times Gaussian sites."""
