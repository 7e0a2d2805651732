"""Codes and samples as bytes: on the wire (`packets`) and in files (`twr`)."""
