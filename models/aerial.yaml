format: 2
name: aerial
description: The real-time model for drones and other outdoor cameras.
sha256: ec63e039c89860853f4d2f4137d2beaeded33284d2c38581755ac632bcdb0d4c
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
  - 96
  dual_attention: true
parameters: 677915
gmac_720p: 0.1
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
  aerial-patchy: 25.46
  pipe-lamp: 19.2
  pipe-lamp with depth: 20.22
  pipe-uniform: 15.78
  pipe-uniform with depth: 15.67
  real-haze: 19.28
  room-rgbd: 18.52
  room-rgbd with depth: 18.82
training:
  runs: 22
  steps: 166700
  minutes: 627.0
  devices:
  - NVIDIA H100 80GB HBM3, bf16
  - CPU, bf16
  - CPU, fp32
  recipe: aerial
  validation_psnr: 27.342
