"""Grids of fits, on local processes or a cluster."""
