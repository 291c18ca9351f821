# The store and the run persist between attempts, so that only what has changed is redone.
stages:
  # This stage always runs, and hashes what DVC cannot track: the videos, wherever they are, the
  # class list, the weights, the rules and longact's code. Unchanged files are not read again.
  manifest:
    cmd: longact inputs params.yaml manifest
    always_changed: true
    outs:
      - manifest: {persist: true}

  extract:
    cmd: longact extract manifest/clips.csv features.zarr ${extract} --place params.yaml --replace
    deps: [manifest/clips.csv, manifest/extract.json]
    outs:
      - features.zarr: {persist: true}

  train:
    cmd: longact train manifest/clips.csv features.zarr run ${train} --replace
    deps: [manifest, features.zarr]
    outs:
      - run: {persist: true}

  evaluate:
    cmd: longact evaluate run --out evaluation
    deps: [run, features.zarr]
    outs: [evaluation/predictions.csv]
    metrics:
      - evaluation/metrics.json: {cache: false}

  report:
    cmd: longact report run --out report/report.html
    deps: [run, features.zarr]
    outs: [report/report.html, report/report-figures]

plots:
  - run/history.csv:
      x: epoch
      y: [train_loss, val_loss]
