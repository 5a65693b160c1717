"""The mark on a Gaussian latent, and the density of a model that has marks."""
