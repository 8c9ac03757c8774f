defaults: [voc2007, _self_]

name: VOC2011
train: train
test: val
folder: VOCdevkit/VOC2011
inner: TrainVal/VOCdevkit/VOC2011
archives:
  - url: https://thor.robots.ox.ac.uk/pascal/VOC/voc2011/VOCtrainval_25-May-2011.tar
    checksum: md5:6c3384ef61512963050cb5d687e5bf1e
