defaults:
  - override /data: custom
  - override /proposals: shipped

name: domains
title: Few labelled images, in other domains
kind: domains
rows:   # a row is the run's own settings with these overrides
  default: [recipe=deep]
  recipe=classic: [recipe=classic]
ablations:   # each component, and the overrides that remove it from the first row
  regions: [pixel.regions=false]
  second-order statistics: ["pixel.sources=[filters,patches,fine_patches]"]
  filter responses: ["pixel.sources=[second_order,patches,fine_patches]"]
  tiles at twice the resolution: ["pixel.sources=[filters,second_order,patches]"]
published:
  note: >-
    The last four columns are reference figures that were measured separately, on the same images, each with the better
    of two class weightings on the test images. The random forest reads scikit-image's filters, as in ilastik. The probe is
    linear, the combined baseline is a per-pixel MLP on both feature sets, and Convpaint is napari-convpaint's
    combo_dino_ilastik.
  datasets:   # the figures are shown only for the images with this digest
    streets: {digest: "5daacc3c", scores: {random forest: 23.6, DINOv2 probe: 54.2, Convpaint: 48.6, combined baseline: 57.8}}
    crops: {digest: "4d946359", scores: {random forest: 65.3, DINOv2 probe: 59.3, Convpaint: 72.8, combined baseline: 80.8}}
    aerial: {digest: "862db3f1", scores: {random forest: 55.1, DINOv2 probe: 46.1, combined baseline: 62.3}}
    cracks: {digest: "3f973c90", scores: {random forest: 59.7, DINOv2 probe: 55.2, Convpaint: 64.3, combined baseline: 65.3}}
