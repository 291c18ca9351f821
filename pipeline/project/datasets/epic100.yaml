# The state paper's model on EPIC-KITCHENS-100, for which the paper has no figures.
dataset: epic100
manifests:
  epic100: {dataset: epic100}

# Each epoch samples 5 of a clip's 15 segments. Before compression, a clip takes 0.75 MB,
# or 7.5 GB for each 10,000. DVC's cache keeps a second copy.
features:
  vgg: {backbone: vgg16_bn, segments: 15, squash: true}

experiments:
  states:
    manifest: epic100
    features: vgg
    options: {head: [states], split: val}

reports: [states]
submissions:
  epic100.zip: states/states/seed0
# The levels that the submission declares: pre-training, training labels and training data.
supervision: {sls-pt: 1, sls-tl: 3, sls-td: 3}

# Options of every `longact sweep`.
sweeps:
  seeds: 3
  set:
    - class_weights=none
