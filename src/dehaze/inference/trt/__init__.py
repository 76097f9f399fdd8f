"""The TensorRT back end: building, caching, validating and running engines."""
