type: custom   # data.root holds images/ and masks/, or images and COCO JSON
name: own data
train: auto    # train.txt or train/, or else all but the test images
test: auto     # test or val, or else what the training split leaves, or else data.holdout
