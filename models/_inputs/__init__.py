"""Reads and checks the data that the zoo's models take."""
