"""Automatic quality scores, for Tonewire's models and other codecs. docs/quality.md has results."""
