"""Independent Mechanism Analysis: contrasts, Jacobians and recovered sources."""
