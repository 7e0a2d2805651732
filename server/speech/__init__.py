"""Text to speech: a completions server writes a speech model's tokens, and we give them sound."""
