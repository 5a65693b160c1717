"""Runs a fitted model again at each draw, on its own arguments or on new ones."""
