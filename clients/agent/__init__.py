"""A program as a member of a call: whole utterances in, and speech out."""
