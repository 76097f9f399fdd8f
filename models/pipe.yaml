format: 2
name: pipe
description: The real-time model for pipes, with full, patchy or no depth.
sha256: 8c8f18c989ca47e07acd36078514310ae6b2d847fbbecec80870b1010582ec3f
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
network: lite
screen: true
settings:
  widths:
  - 16
  - 32
  - 64
  - 128
  mspa: true
parameters: 1167760
gmac_720p: 0.103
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
  aerial-patchy: 20.97
  pipe-lamp: 25.06
  pipe-lamp with depth: 25.83
  pipe-uniform: 28.61
  pipe-uniform with depth: 35.17
  real-haze: 18.9
  room-rgbd: 20.95
  room-rgbd with depth: 27.18
training:
  runs: 18
  steps: 179220
  minutes: 641.2
  devices:
  - NVIDIA H100 80GB HBM3, bf16
  - CPU, bf16
  - CPU, fp32
  recipe: pipe
  validation_psnr: 27.065
