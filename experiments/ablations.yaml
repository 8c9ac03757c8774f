name: ablations
title: Ablations of the segmentation run
kind: ablations
any_voc_year: true
pixel:
  enabled: false   # whatever the recipe, this experiment is about the region stage
published:
  non_centred_gain: 2
