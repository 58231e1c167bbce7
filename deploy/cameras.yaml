# A name and a location for each camera. docs/cameras.md lists the options.
door: rtsp://admin:PASSWORD@192.0.2.10/stream1

yard:
  location: csi://0
  frame_size: 1920x1080
  fps: 30
  rotate: 180
