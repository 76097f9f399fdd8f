# Every parameter, with its default. Copy this file, edit it, and pass it to a launch file as
# params_file:=PATH. Launch arguments override it. The node names apply in any namespace.

dehaze:
  ros__parameters:
    # A shipped model's name, the path of an exported .onnx file, or auto to choose by scene. Unless
    # it is set here, the launch file sets it.
    # model: "auto"

    # pipe or aerial: the scene for which auto chooses a model. Unless it is set here, the launch
    # file sets it.
    # scene: "pipe"

    # auto, tensorrt or onnx.
    backend: "auto"

    # The fraction of the fog to remove. From 0 to 1.
    strength: 1.0

    # detect corrects only dense fog. inspect also corrects thin haze. natural only removes the fog,
    # without raising brightness and local contrast.
    look: "detect"

    # The haze level up to which detect publishes the camera's image unchanged. From 0 to 1.
    detect_threshold: 0.35

    # A gain on the output's brightness. From 0.25 to 4.
    brightness: 1.0

    # If false, the camera's image is passed through unchanged.
    enabled: true

    # Smooth the haze maps over time.
    smoothing: true

    # The maximum difference between the depth and colour stamps, excluding hold_depth. From 0 to
    # 10.
    max_depth_gap_s: 0.1

    # Keep using the last depth until the next is overdue.
    hold_depth: true

    # Ignore depth that is unaligned or mostly holes.
    check_depth: true

    # The quality of the compressed outputs. From 1 to 100.
    jpeg_quality: 85

    # Subscribe to the camera only while an output has a subscriber.
    lazy: true

    # A video file, URL or V4L2 device to use as the camera, or env:NAME to read that from an
    # environment variable.
    video: ""

    # Restart the video file at its end.
    loop: false

    # Configure and activate at start-up.
    autostart: true

dehaze_recorder:
  ros__parameters:
    # Start a new file at this size; 0 for never. From 0 to 1000000000.
    split_mb: 1000.0

    # Start a new file after this many seconds; 0 for never. From 0 to 1000000000.
    split_s: 0.0

    # Stop when the free disk space falls to this size. From 1 to 1000000000.
    min_free_mb: 1100.0

    # The size of the write queue. Messages that overflow it are dropped. From 0.1 to 100000.
    queue_mb: 100.0

    # Keep only sharp frames that differ from the last, and their depth.
    keyframes: false

    # More topics to record, of any installed type: a list, or comma-separated names.
    # extra_topics: ["/odom", "/imu"]
