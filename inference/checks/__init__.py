"""Checks of a finished fit that need its model, and that R-hat cannot make."""
