"""The C engine in `csrc`: the programs that it runs, and the binding that calls it."""
