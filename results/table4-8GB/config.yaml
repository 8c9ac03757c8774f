name: table4
title: 'Table 4: segmentation with SBD''s extra masks'
kind: segmentation
any_voc_year: true
extensions: []
data:
  root: VOC2011
  folder: VOCdevkit/VOC2011
  inner: TrainVal/VOCdevkit/VOC2011
  archives:
  - url: https://thor.robots.ox.ac.uk/pascal/VOC/voc2011/VOCtrainval_25-May-2011.tar
    checksum: md5:6c3384ef61512963050cb5d687e5bf1e
    nested: null
  type: voc
  name: VOC2011
  train: train
  test: val
  limit: null
  classes: null
  class_of_255: null
  bands: null
  intensity_range: null
  sbd: null
compute:
  type: local
  workers: auto
  memory: 8GB
  descriptor_cache: 8GB
datadir: data
workdir: work4
seed: 0
proposals:
  type: generated
  count: 100
  variety: high
  guided: false
  training_images: 500
inference:
  folds: 5
  max_segments: 3
  step: 0.02
  rule: greedy
  dense: false
  segments_per_image: auto
features:
  power: 0.75
  sift: numba
  pooling: log2avg
  colour: true
  geometry: true
  descriptors:
  - esift_f
  - esift_g
  - emsift_f
  - elbp_f
pca:
  enabled: true
  centred: false
  symmetric: false
  least_images: 0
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
boxes:
  use: null
  split: trainval
  folder: null
submission: true
published:
- name: published (VOC2011 test)
  source: the paper's result, trained on 12,031 images from SBD and VOC2012, with
    CPMC's proposals.
  mean: 47.6
  iou:
  - 85.4
  - 69.7
  - 22.3
  - 45.2
  - 44.4
  - 46.9
  - 66.7
  - 57.8
  - 56.2
  - 13.5
  - 46.1
  - 32.3
  - 41.2
  - 59.1
  - 55.3
  - 51.0
  - 36.2
  - 50.4
  - 27.8
  - 46.9
  - 44.6
- name: published (VOC2011 val)
  source: the authors' software trained on the other images, as the R-CNN report gives
    it.
  mean: 46.4
  iou:
  - 84.0
  - 69.0
  - 21.7
  - 47.7
  - 42.2
  - 42.4
  - 64.7
  - 65.8
  - 57.4
  - 12.9
  - 37.4
  - 20.5
  - 43.7
  - 35.7
  - 52.7
  - 51.0
  - 35.8
  - 51.0
  - 28.4
  - 59.8
  - 49.7
- name: BONN-SVR
  source: VOC2011 test, as the paper lists it
  mean: 43.3
  iou: []
- name: BONN-FGT
  source: VOC2011 test, as the paper lists it
  mean: 41.4
  iou: []
- name: BERKELEY
  source: VOC2011 test, as the paper lists it
  mean: 40.8
  iou: []
- name: NUS-S
  source: VOC2011 test, as the paper lists it
  mean: 37.7
  iou: []
- name: NUS-C
  source: VOC2011 test, as the paper lists it
  mean: 35.1
  iou: []
- name: BROOKES
  source: VOC2011 test, as the paper lists it
  mean: 31.3
  iou: []
