"""Codes and samples as bytes: packed, range-coded, and in files (`twr`)."""
