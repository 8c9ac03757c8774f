defaults: [table1]

title: Table 1 with matrix square-root pooling
extensions: [sqrt_pooling.py]
extra_poolings: [sqrt2avg]
