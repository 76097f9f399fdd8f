"""Video decoding, encoding and transcoding with PyAV."""
