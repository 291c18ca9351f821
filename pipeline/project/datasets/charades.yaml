# The VideoGraph paper on Charades: Table 1.
dataset: charades
manifests:
  charades: {dataset: charades}

# Each epoch samples 64 of a clip's 256 segments. Before compression, the 9,848 videos take
# 253 GB with I3D and 506 GB with ResNet-152. DVC's cache keeps a second copy.
features:
  i3d: {backbone: i3d-charades, segments: 256}
  resnet152: {backbone: resnet152, segments: 256}

experiments:
  i3d:
    manifest: charades
    features: i3d
    options:
      head: ["pooling:plain", actionvlad, timeception, "videograph:plain"]
      set: [node_init=sobol]
  resnet152:
    manifest: charades
    features: resnet152
    options: {head: ["pooling:plain", timeception]}

reports: [i3d]
submissions:
  charades.txt: i3d/videograph%3Aplain/seed0
supervision: {}

# Options of every `longact sweep`.
sweeps:
  seeds: 3
  set:
    - class_weights=none
