# A folder with a sub-folder of videos for each class, or a .csv or .xlsx manifest of them.
source: videos

# Options of `longact extract`. I3D takes up to 6.4 MB a clip, and DVC's cache as much again.
extract: {}

# Options of `longact train`.
train:
  head: videograph
  seed: 0
  set:
    - class_weights=none
