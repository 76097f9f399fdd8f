format: 2
name: damphn
description: "DAMPHN for drone views. It has the paper's three patch levels, residual blocks and four
  dual-attention fusions, and differs so: width 16 for 32; it reads 12 features of a 128x96 copy and writes
  haze maps, not RGB; our data, loss and schedule."
sha256: f5c511a979bbf8ee34bed71a0a297b0c06c7038f76a58ce559f38ed8de0be716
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
network: damphn
screen: true
settings:
  width: 16
parameters: 888866
gmac_720p: 1.48
credit:
- '"first sewer dataset" (sewer-crack-segment) and "Sewage Defect Detection", Roboflow Universe, CC BY
  4.0'
- '"nc-roadway-features", Roboflow Universe, CC BY 4.0'
- CID22, Cloudinary, CC BY-SA 4.0
- CID22, Cloudinary, CC BY-SA 4.0; CLIC 2025, Unsplash licence; Kodak
- MPID (phd-benel) and "Powerline Fault Detection", Roboflow Universe, CC BY 4.0
- Middlebury stereo datasets, Scharstein et al.
- Open Images, by their Flickr authors, CC BY 2.0
- OpenDroneMap's sample data and others, CC0, CC BY, CC BY-SA or BSD
- TTPLA, University of South Carolina, Apache-2.0
- Ventura et al., on USDA NAIP imagery, CC BY 4.0
- Wikimedia Commons, by their authors, CC BY-SA, CC BY or CC0
- Zheng et al., Sensors 22(22):8801, CC BY 4.0
scores:
  aerial-patchy: 26.1
  pipe-lamp: 18.23
  pipe-lamp with depth: 19.1
  pipe-uniform: 13.86
  pipe-uniform with depth: 13.39
  real-haze: 19.48
  room-rgbd: 18.99
  room-rgbd with depth: 18.9
training:
  runs: 6
  steps: 13880
  minutes: 113.8
  devices:
  - NVIDIA H100 80GB HBM3, bf16
  - CPU, bf16
  - CPU, fp32
  recipe: damphn
  validation_psnr: 26.69
