"""Reading and writing sound, in blocks."""
