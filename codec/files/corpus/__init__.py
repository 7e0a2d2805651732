"""Many recordings at once: folders, lists and rows in, resumably, on threads or a Ray cluster.

`folders` account for each file, `layouts` give rows, rows have `clips`, a `run` encodes those, a
`sink` writes them, and the `store` knows what is finished, for decoding too.
"""
