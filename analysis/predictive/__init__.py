"""Draws of new, missing or simulated data."""
