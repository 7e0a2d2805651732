"""Tonewire inside other frameworks. `pipecat` needs the extra of its name, and `moshi` torch."""
