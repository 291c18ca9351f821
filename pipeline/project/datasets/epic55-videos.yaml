# The VideoGraph paper on whole EPIC-KITCHENS-55 videos: Tables 2 and 3.
dataset: epic55-videos
manifests:
  epic55-videos: {dataset: epic55-videos}

# Each epoch samples 64 of a clip's 256 segments. Before compression, the 272 videos take
# 7 GB. DVC's cache keeps a second copy.
features:
  i3d: {backbone: i3d, segments: 256}

experiments:
  heads: # Table 2
    manifest: epic55-videos
    features: i3d
    options:
      head: ["pooling:plain", actionvlad, timeception, "videograph:plain"]
      set: [node_init=sobol]
  nodes: # Table 3
    manifest: epic55-videos
    features: i3d
    options: {head: "videograph:plain", vary: "node_init=random,sobol,kmeans"}

reports: [heads]
submissions: {}
supervision: {}

# Options of every `longact sweep`.
sweeps:
  seeds: 3
  set:
    - class_weights=none
