defaults:
  - override /data: shapes

name: demo
title: Second-order pooling on generated shapes
kind: segmentation
proposals:
  count: 30
