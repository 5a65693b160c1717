"""What a fit with an embedding offers."""
