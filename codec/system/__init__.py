"""What the operating system provides: atomic writes, pipes and paths, and the count of cores."""
