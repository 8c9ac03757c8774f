# @package _global_
proposals:
  variety: high
pca:
  symmetric: true
  least_images: 150
inference:
  rule: vote
pixel:
  enabled: true
