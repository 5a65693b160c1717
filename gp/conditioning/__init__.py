"""Handles a latent apart from the rest of its model, where that is provably exact."""
