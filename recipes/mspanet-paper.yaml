# MS-PANet as its authors' script trains it. --data names a folder of hazy and clear pairs.
format: 1
description: MS-PANet at its published size, under the paper's RGB head.
network: {name: mspanet, head: rgb, size: [448, 448]}
data:
  turns: true
  validation_samples: 128
  sources:
    pairs: {kind: pairs}
loss: {mse: 1}
batch: 2
epochs: 100
rate: 1.0e-4
schedule: step
drop_every_epochs: 25
averaging: 0
validate_every: 5000
