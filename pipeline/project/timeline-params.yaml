# A .csv or .xlsx table with the columns video, start, stop and label.
source: videos/spans.csv

# Options of `longact extract`. With `timeline`, it takes whole videos at a fixed stride.
extract: {}

# Options of `longact train`.
train:
  head: timeline
  seed: 0
  set:
    - class_weights=none
