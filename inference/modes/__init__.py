"""Finds the modes of a posterior, crosses between them, and notices one that a run missed."""
