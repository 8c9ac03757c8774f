defaults: [voc2007, _self_]

name: generated shapes
classes: [background, striped disc, checked box, dotted triangle]
folder: shapes
inner: null
archives: []    # nothing to download: it is generated
