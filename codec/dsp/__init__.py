"""Signal processing in NumPy: the resampler, and the reference front ends and synthesizers."""
