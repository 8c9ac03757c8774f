type: generated   # a generator is trained on the training split
