defaults:
  - override /data: caltech101

name: table5
title: "Table 5: image classification"
kind: table5
published:
  o2p: {SIFT-O2P: 79.2, eSIFT-O2P: 80.8}
  others: {SPM: 64.4, LLC: 73.4, EMK: 74.5, MP: 77.3, NBNN: 73.0, GMK: 80.3}
