"""Reads a JAX program, to prove what depends on what."""
