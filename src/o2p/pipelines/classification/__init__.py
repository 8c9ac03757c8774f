"""SVMs on pooled descriptors: of ground-truth regions (Tables 1 and 2) and of whole images (Table 5)."""
