"""Image -> detections -> VLAT signatures -> MKL classifiers (Durand et al., ICIP 2014)."""
