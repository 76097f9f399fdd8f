"""Pixel operations: decoding, bit depth, depth units, resampling and affine maps."""
