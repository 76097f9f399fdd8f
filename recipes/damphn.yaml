format: 1
extends: aerial
description: >-
  DAMPHN for drone views. It has the paper's three patch levels, residual blocks and four
  dual-attention fusions, and differs so: width 16 for 32; it reads 12 features of a 128x96 copy
  and writes haze maps, not RGB; our data, loss and schedule.
network:
  name: damphn
  settings: {widths: null, dual_attention: null, width: 16}
batch: 48
steps: 7200
validate_every: 2000
