name: voc2007
title: Semantic segmentation with second-order pooling
kind: segmentation
any_voc_year: false
extensions: []
data:
  root: VOC2007
  folder: VOCdevkit/VOC2007
  inner: VOCdevkit/VOC2007
  archives:
  - url: https://thor.robots.ox.ac.uk/pascal/VOC/voc2007/VOCtrainval_06-Nov-2007.tar
    checksum: md5:c52e279531787c972589f7e41ab4ae64
    nested: null
  - url: https://thor.robots.ox.ac.uk/pascal/VOC/voc2007/VOCtest_06-Nov-2007.tar
    checksum: md5:b6e924de25625d8de591ea690078ad9f
    nested: null
  type: voc
  name: VOC2007
  train: trainval
  test: test
  limit: null
  classes: null
  class_of_255: null
  bands: null
  intensity_range: null
  sbd: null
compute:
  type: local
  workers: 1
  memory: 6GB
  descriptor_cache: 8GB
datadir: data
workdir: wv
seed: 0
proposals:
  type: generated
  count: 150
  variety: high
  guided: true
  training_images: 500
inference:
  folds: 5
  max_segments: 3
  step: 0.02
  rule: vote
  dense: true
  segments_per_image: auto
features:
  power: 0.75
  sift: numba
  pooling: log2avg
  colour: true
  geometry: true
  descriptors:
  - patch_f
  - patch_mean
  backbone: facebook/dinov2-small
  precision: int8
  device: cpu
pca:
  enabled: true
  centred: false
  symmetric: true
  least_images: 150
  dims:
    esift_f: 2500
    esift_g: 2500
    emsift_f: 5000
    elbp_f: 2500
    patch_f: 2500
    patch_mean: 1152
train:
  C: 3.0
  epsilon: 0.25
  tolerance: 0.01
  chunks: 1
  warm_start: true
pixel:
  enabled: true
  sources:
  - filters
  - second_order
  - patches
  - fine_patches
  regions: true
  side: auto
  scaling: auto
boxes:
  use: null
  split: trainval
  folder: null
study:
  recipes: {}
  analysis: false
  images:
  - 500
  - 2000
  proposals:
  - 25
  - 50
submission: false
published: []
