use: null   # no image is trained on by its boxes alone
