defaults:
  - override /data: custom
  - override /proposals: shipped
  - override /recipe: deep

name: custom
title: Second-order pooling on your own data
kind: segmentation
