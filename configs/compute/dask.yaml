type: dask   # a cluster on this machine, or the one at compute.address
