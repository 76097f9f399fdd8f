format: 2
name: dcp
description: The dark channel prior of He, Sun and Tang. It has no weights.
sha256: a673d0537471834c2ca46949444eaef30d4a728b1f02eff91817699267704a3f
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
network: dcp
screen: false
settings: {}
parameters: 0
gmac_720p: 0.0
credit: []
scores:
  aerial-patchy: 17.68
  pipe-lamp: 13.04
  pipe-uniform: 12.98
  real-haze: 14.56
  room-rgbd: 17.74
training: null
