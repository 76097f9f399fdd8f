"""The enhancement modes, which turn a frame's haze estimate into affine maps."""
