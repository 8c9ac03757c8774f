type: files   # MAT, NumPy, PNG or COCO RLE files in proposals.folder; see docs/proposals.md
