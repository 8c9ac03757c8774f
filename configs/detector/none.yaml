type: none   # no semantic regions: only VLAT, pVLAT and pMKL are trained
