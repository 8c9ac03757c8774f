type: class_directories
name: Caltech101
folder: caltech101/101_ObjectCategories
inner: 101_ObjectCategories
archives:
  - url: https://data.caltech.edu/records/mzrjq-6wc02/files/caltech-101.zip
    checksum: md5:3138e1922a9193bfa496528edbbc45d0
    nested: caltech-101/101_ObjectCategories.tar.gz
