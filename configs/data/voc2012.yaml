defaults: [voc2011, _self_]

name: VOC2012
folder: VOCdevkit/VOC2012
inner: VOCdevkit/VOC2012
archives:
  - url: https://thor.robots.ox.ac.uk/pascal/VOC/voc2012/VOCtrainval_11-May-2012.tar
    checksum: md5:6cd6e144f989b92b3379bac3b3de84fd
