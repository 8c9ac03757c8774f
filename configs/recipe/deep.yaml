# @package _global_
defaults: [classic, _self_]

proposals:
  guided: true
features:
  descriptors: [patch_f, patch_mean]
inference:
  dense: true
pixel:
  sources: [filters, second_order, patches, fine_patches]
