"""Local descriptors: feature vectors at known pixel positions."""
