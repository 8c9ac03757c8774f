"""Region descriptors: the paper's, the learned ones, their fusion and the baselines."""
