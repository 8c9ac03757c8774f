use: filled   # the control: each box is used as the mask of its object
