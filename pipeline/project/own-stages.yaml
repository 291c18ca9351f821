# The store and the run persist between attempts, so that only what has changed is redone.
stages:
  manifest:
    cmd: longact manifest "${source}" manifest/clips.csv
    deps: ["${source}"]
    outs: [manifest]

  extract:
    cmd: longact extract manifest/clips.csv features.zarr ${extract} --place params.yaml --replace
    deps: [manifest, videos]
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
    outs: [report]

plots:
  - run/history.csv:
      x: epoch
      y: [train_loss, val_loss]
