defaults:
  - override /data: voc2011

name: table1
title: "Table 1: pooling operators on ground-truth regions"
kind: table1
any_voc_year: true
svm:
  C: [1, 10, 100, 1000, 10000]
published:
  split: VOC2011 train -> val
  note: Its figures without power normalisation are derived from the gains of 1.5 and 2.5 that the paper states.
  accuracy:   # exact masks, superpixel masks
    SIFT 1MaxP: [16.61, 12.36]
    SIFT 1AvgP: [33.92, 25.41]
    SIFT 2MaxP: [38.74, 30.21]
    SIFT 2AvgP: [48.74, 39.26]
    SIFT log(2AvgP): [54.17, 47.27]
    eSIFT 1MaxP: [26.00, 18.97]
    eSIFT 1AvgP: [43.33, 31.91]
    eSIFT 2MaxP: [50.16, 40.50]
    eSIFT 2AvgP: [54.30, 45.35]
    eSIFT log(2AvgP): [63.85, 56.03]
    eSIFT log(2AvgP), no power: [62.35, 53.53]
    HOG: [41.79, 33.34]
