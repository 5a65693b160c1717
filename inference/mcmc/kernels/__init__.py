"""Kernels for NumPyro's `MCMC`, and the samplers that run one."""
