"""The wire protocol, for both ends. It imports no audio or model code. See docs/protocol.md."""
