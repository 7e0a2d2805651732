"""A call's audio on a thin or lossy line, for both ends and with no sockets.

A frame's way: `packetizer` bundles it and repeats it coarsely, as `plan` says; `rtp` packs it;
`session` numbers and paces the packet; `srtp` seals it. At the other end `estimator` measures the
line, and its reports set the sender's next plan. `endpoint` joins these, and picks the transport.
docs/call-packets.md has the format.
"""
