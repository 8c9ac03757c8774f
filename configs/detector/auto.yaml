defaults: [dpm, _self_]

type: auto   # dpm, or none for class directories
