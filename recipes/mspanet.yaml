format: 1
extends: pipe
description: >-
  MS-PANet for pipes. It has the paper's five levels and every kind of its blocks (MSPA as coded,
  s = 3), and differs so: width 8 for 16; 1 block a group for 3, and 3 in the middle for 18; it
  reads 12 features of a 128x96 copy and writes haze maps, not RGB; our data, loss and schedule.
network:
  name: mspanet
  settings: {widths: null, mspa: null, width: 8, blocks: 1, middle_blocks: 3}
teacher: pipe
data:
  sources:
    sewer:
      haze: {steam: 0.05}
    rendered:
      weight: 0.3
      haze: {steam: 0.4}
loss: {distillation: 1.5}
batch: 48
steps: 4200
validate_every: 2000
