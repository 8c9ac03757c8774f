defaults:
  - override /data: voc2011

name: table4
title: "Table 4: segmentation with SBD's extra masks"
kind: segmentation
any_voc_year: true
submission: true
# Every recipe uses these, so the recipes share their training rows, which take most of the time and the disk.
proposals:
  count: 100     # the paper has 150 from CPMC
  variety: high
pca:
  symmetric: false
study:
  recipes:
    recipe=classic: [recipe=classic, pca.symmetric=false]
  analysis: true
data:
  sbd:
    root: null   # SBD's dataset folder, which holds img, cls and inst
    folder: sbd
    inner: benchmark_RELEASE/dataset
    archives:
      - url: https://www2.eecs.berkeley.edu/Research/Projects/CS/vision/grouping/semantic_contours/benchmark.tgz
        checksum: md5:82b4d87ceb2ed10f6038a1cba92111cb
published:
  - name: published (VOC2011 test)
    source: the paper's result, trained on 12,031 images from SBD and VOC2012, with CPMC's proposals.
    mean: 47.6
    iou: [85.4, 69.7, 22.3, 45.2, 44.4, 46.9, 66.7, 57.8, 56.2, 13.5, 46.1, 32.3, 41.2, 59.1, 55.3, 51.0, 36.2, 50.4, 27.8, 46.9, 44.6]
  - name: published (VOC2011 val)
    source: the authors' software trained on the other images, as the R-CNN report gives it.
    mean: 46.4
    iou: [84.0, 69.0, 21.7, 47.7, 42.2, 42.4, 64.7, 65.8, 57.4, 12.9, 37.4, 20.5, 43.7, 35.7, 52.7, 51.0, 35.8, 51.0, 28.4, 59.8, 49.7]
  - {name: BONN-SVR, mean: 43.3, source: "VOC2011 test, as the paper lists it"}
  - {name: BONN-FGT, mean: 41.4, source: "VOC2011 test, as the paper lists it"}
  - {name: BERKELEY, mean: 40.8, source: "VOC2011 test, as the paper lists it"}
  - {name: NUS-S, mean: 37.7, source: "VOC2011 test, as the paper lists it"}
  - {name: NUS-C, mean: 35.1, source: "VOC2011 test, as the paper lists it"}
  - {name: BROOKES, mean: 31.3, source: "VOC2011 test, as the paper lists it"}
