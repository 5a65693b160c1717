"""Matplotlib figures of fits."""
