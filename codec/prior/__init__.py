"""A model of the next codes: autoregressive across frames, and down each frame's codebooks.

It makes files smaller (`entropy`), stands in for lost frames (`conceal`) and detects when a talker
has stopped (`speech_end`). docs/prior.md specifies its arithmetic.
"""
