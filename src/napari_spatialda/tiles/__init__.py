"""H&E slides: tiling, embedding, CIT descriptors and slide classifiers."""
