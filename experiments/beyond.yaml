name: beyond
title: Beyond the paper
kind: beyond
any_voc_year: true
rows:   # a row is the run's own settings with these overrides
  the paper's settings: []
  "+ segments vote": [inference.rule=vote]
  "+ more varied proposals, symmetric PCA": [recipe=classic, pixel.enabled=false]
  "+ pixel classifier (recipe=classic)": [recipe=classic]
  classic + filled boxes, the control: [recipe=classic, boxes=filled]
  classic + masks from boxes: [recipe=classic, boxes=masks]
  learned descriptors, segments vote: [recipe=deep, pixel.enabled=false, proposals.guided=false, inference.dense=false]
  "+ guided proposals": [recipe=deep, pixel.enabled=false, inference.dense=false]
  "+ the probe votes too": [recipe=deep, pixel.enabled=false]
  "+ pixel classifier (recipe=deep)": [recipe=deep]
  deep with no second order: [recipe=deep, "features.descriptors=[patch_mean]", "pixel.sources=[filters,patches,fine_patches]"]
study:
  images: [20, 50, 100]
compute:
  memory: 6GB   # too little for the rows with boxes, which are mined in chunks; so the figures are the same on any machine
