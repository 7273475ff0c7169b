"""Voice activity detectors, and the segmenter over them."""
