type: shipped   # the bundled generator, which was trained on VOC2007 trainval
