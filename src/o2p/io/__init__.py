"""Single files (images, text, HDF5, MAT, downloads) and the output directory."""
