name: voc2007
title: Semantic segmentation with second-order pooling
kind: segmentation
