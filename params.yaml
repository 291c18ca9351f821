# The demo's settings, cut down to run in minutes on two cores. longact's own defaults are the
# papers': I3D, 64 segments at 224 px and 128 nodes; VGG16-BN at 224 px.

activities:
  draw:
    videos-per-class: 20
    seed: 0
  extract:
    backbone: i3d-r50-imagenet
    segments: 16
    size: 96
  train:
    seed: 0
    epochs: 30
    learning_rate: 0.001
    nodes: 32
    channels: 128

objects:
  draw:
    videos: 20
    seed: 0
  extract:
    backbone: timm/vgg16.tv_in1k
    segments: 15
    size: 128
  train:
    seed: 0
    epochs: 20

timeline:
  draw:
    videos: 8
    seed: 0
  extract:
    backbone: i3d-r50-imagenet
    size: 64
  train:
    seed: 0
    epochs: 6
