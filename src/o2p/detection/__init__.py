"""The deformable part model, and the regions that detections give."""
