"""Training of spectral models such as `mini`. Nothing else in the package imports it."""
