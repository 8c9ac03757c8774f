# micromamba create -f environment.yml
name: o2p
channels:
  - conda-forge
dependencies:
  - python=3.14
  - pip
  # conda-forge's cyvlfeat is for old Pythons, so pip builds it here, against these.
  - vlfeat
  - c-compiler
  - cython
  - numpy>=2.5
  - setuptools
  - wheel
  - hatchling
  - editables
  - pip:
      - --editable .[vlfeat]
variables:
  PIP_NO_BUILD_ISOLATION: "0"   # pip reads 0 as "do not isolate", and cyvlfeat's build must see NumPy
