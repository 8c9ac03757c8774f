name: domains
title: Few labelled images, in other domains
kind: domains
any_voc_year: false
extensions: []
data:
  root: domains
  folder: null
  inner: null
  archives: []
  type: custom
  name: own data
  train: auto
  test: auto
  limit: null
  classes: null
  class_file: null
  void: null
  class_of_255: null
  images: null
  masks: null
  bands: null
  intensity_range: null
  annotations: null
  holdout: 0.2
  crowd: void
compute:
  type: local
  workers: 1
  memory: 6GB
  descriptor_cache: 8GB
datadir: data
workdir: wd
seed: 0
proposals:
  type: shipped
  count: 150
  variety: low
  guided: false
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
  backbone: facebook/dinov2-small
  precision: int8
  device: cpu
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
pixel:
  enabled: false
  sources:
  - filters
  - second_order
  regions: true
  side: auto
  scaling: auto
boxes:
  use: null
  split: trainval
  folder: null
rows:
  default:
  - recipe=deep
  recipe=classic:
  - recipe=classic
ablations:
  regions:
  - pixel.regions=false
  second-order statistics:
  - pixel.sources=[filters,patches,fine_patches]
  filter responses:
  - pixel.sources=[second_order,patches,fine_patches]
  tiles at twice the resolution:
  - pixel.sources=[filters,second_order,patches]
published:
  note: The last four columns are reference figures that were measured separately,
    on the same images, each with the better of two class weightings on the test images.
    The random forest reads scikit-image's filters, as in ilastik. The probe is linear,
    the combined baseline is a per-pixel MLP on both feature sets, and Convpaint is
    napari-convpaint's combo_dino_ilastik.
  datasets:
    streets:
      digest: 5daacc3c
      scores:
        random forest: 23.6
        DINOv2 probe: 54.2
        Convpaint: 48.6
        combined baseline: 57.8
    crops:
      digest: 4d946359
      scores:
        random forest: 65.3
        DINOv2 probe: 59.3
        Convpaint: 72.8
        combined baseline: 80.8
    aerial:
      digest: 862db3f1
      scores:
        random forest: 55.1
        DINOv2 probe: 46.1
        combined baseline: 62.3
    cracks:
      digest: 3f973c90
      scores:
        random forest: 59.7
        DINOv2 probe: 55.2
        Convpaint: 64.3
        combined baseline: 65.3
