"""The array types that all stages share: regions, ground truth, boxes and images."""
