defaults:
  - override /data: voc2011

name: table3
title: "Table 3: time against a kernel method"
kind: table3
any_voc_year: true
pixel:
  enabled: false   # whatever the recipe, this experiment is about the region stage
published:
  setting: six cores at 3.2 GHz, on VOC2011 with SBD, which is a different and far larger training set
  seconds: [[4.4, 7.8], [0.004, 87.0], [1560.0, 212400.0]]   # features, prediction, learning: O2P, exp-chi2
  pooling: [11.6, 3.0, 2.4]
