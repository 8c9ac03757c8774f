"""Pooling of local descriptors into one vector per region."""
