format: 2
name: mspanet
description: "MS-PANet for pipes. It has the paper's five levels and every kind of its blocks (MSPA as
  coded, s = 3), and differs so: width 8 for 16; 1 block a group for 3, and 3 in the middle for 18; it
  reads 12 features of a 128x96 copy and writes haze maps, not RGB; our data, loss and schedule."
sha256: 303cf8617aa4424cb5548a0334babe8fbf8af782789781ecec8968026d5028ee
head: maps
size:
- 128
- 96
sample_size: null
inputs:
  rgb: float32 [1, 3, height, width], from 0 to 1; the frame resized bilinearly to twice `size`, 
    then averaged 2x2
  grain: 'float32 [1, 1, 128, 17]: green from 0 to 255, in 64 unshrunk 2x17 strips'
  depth: float32 [1, 1, height, width], in any unit; 0 or NaN where unknown
  previous: the `state` of the frame before, or zeros
  controls: 'float32 [2]: the share of `previous` to keep, and of the fog to leave'
outputs:
  gain: float32 [1, 1, height, width]; enlarged bilinearly, it multiplies the frame
  offset: float32 [1, 3, height, width]; enlarged bilinearly, it is then added
  state: 'float32 [1, 5, height, width]: green, optical depth and RGB airlight'
  survey: 'float32 [1, n, height, width]: all that the costly layers found'
  opacity: 'float32 [1, 1, height, width]: the share of the light that is fog'
  showing: 'float32 [1, 1, height, width]: 0 on captions, borders and glare, else 1'
network: mspanet
screen: true
settings:
  width: 8
  blocks: 1
  middle_blocks: 3
parameters: 3503709
gmac_720p: 0.777
credit:
- '"first sewer dataset" (sewer-crack-segment) and "Sewage Defect Detection", Roboflow Universe, CC BY
  4.0'
- '"nc-roadway-features", Roboflow Universe, CC BY 4.0'
- CID22, Cloudinary, CC BY-SA 4.0
- Middlebury stereo datasets, Scharstein et al.
- Open Images, by their Flickr authors, CC BY 2.0
- Pipes rendered by this project
- Wikimedia Commons, by their authors, CC BY-SA, CC BY or CC0
- Zheng et al., Sensors 22(22):8801, CC BY 4.0
scores:
  aerial-patchy: 20.76
  pipe-lamp: 23.74
  pipe-lamp with depth: 24.54
  pipe-uniform: 27.42
  pipe-uniform with depth: 29.82
  real-haze: 19.11
  room-rgbd: 20.24
  room-rgbd with depth: 22.43
training:
  runs: 7
  steps: 8440
  minutes: 165.7
  devices:
  - NVIDIA H100 80GB HBM3, bf16
  - CPU, bf16
  - CPU, fp32
  recipe: mspanet
  validation_psnr: 23.354
