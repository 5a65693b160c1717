"""The block sampler, which is the default route for most latent Gaussian models."""
