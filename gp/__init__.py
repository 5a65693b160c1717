"""The vocabulary of models: kernels, Gaussian priors, the mark, variants and c_IMA."""
