"""Where kernels come from: generated, hand-written, foreign or prebuilt."""
