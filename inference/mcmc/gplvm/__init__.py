"""The default route for a GPLVM: NUTS under the Fisher metric, and jumps between arrangements."""
