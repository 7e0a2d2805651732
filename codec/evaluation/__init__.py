"""Automatic quality scores, for our models and their rivals."""
