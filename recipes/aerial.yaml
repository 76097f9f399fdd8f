format: 1
extends: pipe
description: The real-time model for drones and other outdoor cameras.
steps: 78000
loss: {twin: 0.6}
network:
  settings: {widths: [16, 32, 64, 96], mspa: null, dual_attention: true}
data:
  overlay_share: 0.06
  reframed_share: 0.14
  dusk_share: 0.25
  depth_share: 0.15
  wrong_depth_share: 0.3
  linear_light_share: 0.75
  sources:
    rendered: null
    # Without these, a pale, plain wall in clear air is taken for haze. Haze that thickens down
    # the pipe is left out: it teaches that the bright end of a foggy road is black.
    sewer:
      weight: 0.07
      haze: {cdpd: 0, lamp: 0, steam: 0, veil: 0.45, uniform: 0.2, none: 0.35}
    insulators:
      weight: 0.15
      haze: &from-above {uav-patchy: 0.6, veil: 0.02, daylight: 0.02, smoke: 0.02, banks: 0.17, uniform: 0.04, none: 0.13}
    towers:
      kind: ground
      folder: towers
      weight: 0.05
      haze: *from-above
      credit: TTPLA, University of South Carolina, Apache-2.0
    flights:
      kind: ground
      folder: flights
      weight: 0.17
      haze: *from-above
      credit: OpenDroneMap's sample data and others, CC0, CC BY, CC BY-SA or BSD
    towns:
      kind: ground
      folder: towns
      weight: 0.06
      haze: *from-above
      credit: Ventura et al., on USDA NAIP imagery, CC BY 4.0
    # Without these, conductors and insulators against a sky are taken for fog.
    powerlines:
      kind: ground
      folder: powerlines
      weight: 0.18
      haze: {uav-patchy: 0.4, veil: 0.04, daylight: 0.04, banks: 0.09, uniform: 0.08, none: 0.35}
      credit: MPID (phd-benel) and "Powerline Fault Detection", Roboflow Universe, CC BY 4.0
    landscapes:
      kind: ground
      folder: cities
      weight: 0.13
      haze: *from-above
    roads:
      weight: 0.13
      haze: &to-the-horizon {daylight: 0.12, fog: 0.27, distant: 0.24, veil: 0.05, glare: 0.04, smoke: 0.03, banks: 0.12, uniform: 0.04, none: 0.09}
    cities:
      weight: 0.09
      haze: *to-the-horizon
    streets:
      kind: street
      folder: cities
      weight: 0.02
      haze: *to-the-horizon
    rooms:
      weight: 0.2
      haze: &indoors {cdpd: 0, lamp: 0, veil: 0.36, glare: 0.15, daylight: 0.36, uniform: 0.05, none: 0.08}
    photos:
      kind: room
      folder: photos
      weight: 0.04
      haze: *indoors
      credit: CID22, Cloudinary, CC BY-SA 4.0; CLIC 2025, Unsplash licence; Kodak
    tabletops:
      weight: 0.02
      haze: *indoors
