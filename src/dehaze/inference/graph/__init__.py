"""Construction and transformation of ONNX graphs."""
