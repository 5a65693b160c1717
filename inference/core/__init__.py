"""What every kind of inference starts from: a checked model, and the machine."""
