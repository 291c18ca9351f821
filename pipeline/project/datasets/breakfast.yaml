# The VideoGraph paper on Breakfast: Tables 2, 3 and 4, and Figures 5 to 8.
dataset: breakfast
manifests:
  breakfast: {dataset: breakfast, split: paper}
  breakfast-actions: {dataset: breakfast-actions, split: paper}

# Each epoch samples 64 of a clip's 256 segments. Before compression, the 1,712 videos take
# 44 GB with I3D and 88 GB with ResNet-152. DVC's cache keeps a second copy.
features:
  i3d: {backbone: i3d, segments: 256}
  resnet152: {backbone: resnet152, segments: 256}

experiments:
  activities-i3d: # Tables 2 and 4
    manifest: breakfast
    features: i3d
    options:
      head: ["pooling:plain", actionvlad, timeception, "videograph:plain", "videograph:authors"]
      order: [natural, reversed, random]
  activities-resnet152: # Table 2
    manifest: breakfast
    features: resnet152
    options: {head: ["pooling:plain", actionvlad, timeception, "videograph:plain"]}
  actions-i3d: # Table 2
    manifest: breakfast-actions
    features: i3d
    options: {head: ["pooling:plain", actionvlad, timeception, "videograph:plain"]}
  actions-resnet152: # Table 2
    manifest: breakfast-actions
    features: resnet152
    options: {head: ["pooling:plain", actionvlad, timeception, "videograph:plain"]}
  nodes: # Table 3
    manifest: breakfast
    features: i3d
    options: {head: "videograph:plain", vary: "node_init=random,sobol,kmeans"}
  training-order: # Figure 8
    manifest: breakfast
    features: i3d
    options: {head: "videograph:plain", vary: "order=natural,random", order: [natural, random]}

reports: [activities-i3d, training-order]
submissions: {}
supervision: {}

# Options of every `longact sweep`.
sweeps:
  seeds: 3
  set:
    - class_weights=none
