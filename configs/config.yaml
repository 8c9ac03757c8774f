# Each key's type, default and meaning are in the schema of the experiment's kind: see docs/settings.md.
defaults:
  - _self_
  - schema: selected       # the dataclass for the experiment's `kind`
  - data: voc2007
  - compute: null          # a group that is null keeps the schema's defaults
  - proposals: null
  - boxes: null
  - detector: null
  - recipe: null
  - experiment: selected   # the file that `experiment=` names
  - override hydra/job_logging: none     # o2p writes run.log itself, with the run's other outputs
  - override hydra/hydra_logging: none

hydra:
  output_subdir: null
  job:
    chdir: false
  run:
    dir: ""                # unless it is set, `out` or o2p chooses the output directory
  sweep:
    dir: ""
