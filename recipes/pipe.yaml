format: 1
description: The real-time model for pipes, with full, patchy or no depth.
network:
  name: lite
  head: maps
  size: [128, 96]
  screen: true
  settings: {widths: [16, 32, 64, 128], mspa: true}
data:
  overlay_share: 0.15
  twin_share: 0.34
  reframed_share: 0.25
  tinted_share: 0.1
  linear_light_share: 0.6
  depth_share: 0.55
  reuse: 5
  sources:
    sewer:
      kind: sewer
      folder: sewer/images
      weight: 0.76
      haze: {cdpd: 0.33, lamp: 0.46, steam: 0.03, veil: 0.08, uniform: 0.05, none: 0.05}
      credit: >-
        "first sewer dataset" (sewer-crack-segment) and "Sewage Defect Detection",
        Roboflow Universe, CC BY 4.0
    rendered:
      kind: rendered
      weight: 0.26
      haze: {cdpd: 0.05, lamp: 0.53, steam: 0.3, veil: 0.05, daylight: 0.01, uniform: 0.03, none: 0.03}
      credit: Pipes rendered by this project
    rooms:
      kind: room
      folder: rooms
      weight: 0.12
      haze: {cdpd: 0.05, lamp: 0.05, veil: 0.15, daylight: 0.55, uniform: 0.08, none: 0.12}
      credit: Open Images, by their Flickr authors, CC BY 2.0
    tabletops:
      kind: rgbd
      folder: tabletops
      weight: 0.02
      haze: {veil: 0.1, daylight: 0.8, none: 0.1}
      credit: Middlebury stereo datasets, Scharstein et al.
    roads:
      kind: vista
      folder: roads
      weight: 0.12
      haze: {daylight: 0.2, fog: 0.45, veil: 0.08, smoke: 0.05, uniform: 0.07, none: 0.15}
      credit: '"nc-roadway-features", Roboflow Universe, CC BY 4.0'
    cities:
      kind: vista
      folder: cities
      weight: 0.1
      haze: {daylight: 0.2, fog: 0.35, veil: 0.08, smoke: 0.1, uniform: 0.1, none: 0.17}
      credit: Wikimedia Commons, by their authors, CC BY-SA, CC BY or CC0
    insulators:
      kind: ground
      folder: insulators
      weight: 0.015
      haze: {uav-patchy: 0.4, uniform: 0.2, none: 0.4}
      credit: Zheng et al., Sensors 22(22):8801, CC BY 4.0
loss:
  rmse: 0.4
  log_mse: 0.018
  optical_depth: 0.015
  airlight: 0.025
  clipping: 1
  twin: 0.42
batch: 96
steps: 90000
optimiser: muon
rate: 2.5e-3
compile: true
weight_decay: 0.08
clip_norm: 1
validate_every: 4000
