use: masks   # the proposals and a model trained on masks turn each box into a mask
