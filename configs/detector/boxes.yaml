type: boxes   # detector.folder holds <class>.txt files, with lines of: id score xmin ymin xmax ymax
