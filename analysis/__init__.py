"""Functions of a fit: diagnostics, comparison, prediction and plots."""
