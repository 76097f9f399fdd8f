# DAMPHN as published. --data names a folder of hazy and clear pairs.
format: 1
description: DAMPHN at its published size, under the paper's RGB head.
network: {name: damphn, head: rgb, size: [160, 120]}
data:
  turns: true
  crops_per_picture: 100
  sources:
    pairs: {kind: pairs}
loss: {mae: 0.6, mse: 0.4, perceptual: 0.006, total_variation: 2.0e-8}
batch: 100
epochs: 300
rate: 1.0e-4
# The paper divides the rate by 10 every 10 epochs, which would leave 1e-8 by epoch 40, yet its
# curves converge after 200. For the letter of the paper: --set drop_every_epochs=10.
schedule: step
drop_every_epochs: 100
averaging: 0
