"""Verdicts on runs, models and samplers."""
