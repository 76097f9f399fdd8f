"""Names of the inputs and outputs of our ONNX graphs. Exported models store them."""

# Inputs of a model. The RGB head has only `RGB`.
RGB = "rgb"
NOISE_STRIPS = "grain"
DEPTH = "depth"
PREVIOUS = "previous"
CONTROLS = "controls"

# The output of the RGB head.
CLEAR = "clear"

# Outputs of the maps head. The graph is split into network and head at `BACKBONE_OUTPUT`.
GAIN = "gain"
OFFSET = "offset"
STATE = "state"
BACKBONE_OUTPUT = "survey"
OPACITY = "opacity"
VALID_MASK = "showing"

# The uint8 input and output of the full-size graphs.
FRAME = "frame"
DEHAZED = "dehazed"

# Inputs of the affine transform's graph, beside `FRAME`, `GAIN` and `OFFSET`.
CHANNEL_WEIGHT = "own"
LUMA_WEIGHTS = "luma"
