type: o2p   # the best segment of each class, by the model in detector.model
