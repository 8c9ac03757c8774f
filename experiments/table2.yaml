defaults:
  - override /data: voc2011

name: table2
title: "Table 2: the fused descriptor on ground-truth regions"
kind: table2
any_voc_year: true
published:
  split: VOC2011 train -> val
  note: Its figures for exact masks are the paper's, and those for superpixel masks come from the authors' software.
  accuracy:   # exact masks, superpixel masks
    O2P: [72.98, 62.93]
    without eSIFT: [69.18, 58.70]
    without eMSIFT: [67.04, 57.86]
    without eLBP: [72.48, 62.06]
    SVR-SEGM, linear: [57.44]
    SVR-SEGM, exp-chi2: [65.99]
