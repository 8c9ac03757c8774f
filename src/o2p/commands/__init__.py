"""One module per command of `o2p`."""
