# The state paper's Table 1, on held-out validation clips: the test labels are private.
dataset: epic55
manifests:
  epic55: {dataset: epic55}

# Each epoch samples 5 of a clip's 15 segments. Before compression, a clip takes 0.75 MB,
# or 7.5 GB for each 10,000. DVC's cache keeps a second copy.
features:
  vgg: {backbone: vgg16_bn, segments: 15, squash: true}

experiments:
  states:
    manifest: epic55
    features: vgg
    options: {head: [states], split: val}

reports: [states]
submissions:
  epic55.zip: states/states/seed0
supervision: {}

# Options of every `longact sweep`.
sweeps:
  seeds: 3
  set:
    - class_weights=none
