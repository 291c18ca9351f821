# params.yaml lists the experiments. Stores and sweeps persist, so an interrupted stage resumes.
stages:
  # This stage always runs, and hashes what DVC cannot track: the videos, wherever they are, the
  # weights, the rules and longact's code. Unchanged files are not read again.
  manifest:
    foreach: ${manifests}
    do:
      cmd: longact inputs params.yaml manifests/${key} --manifest ${key}
      always_changed: true
      outs:
        - manifests/${key}: {persist: true}

  extract:
    foreach: ${features}
    do:
      cmd: >-
        longact extract manifests/${dataset}/clips.csv features/${key}.zarr ${item}
        --place params.yaml --replace
      deps: ["manifests/${dataset}/clips.csv", "manifests/${dataset}/extract.json"]
      outs:
        - features/${key}.zarr: {persist: true}

  sweep:
    foreach: ${experiments}
    do:
      cmd: >-
        longact sweep manifests/${item.manifest}/clips.csv features/${item.features}.zarr
        experiments/${key} --paper ${item.manifest} ${item.options} ${sweeps}
        --place params.yaml --replace
      deps: ["manifests/${item.manifest}", "features/${item.features}.zarr"]
      outs:
        - experiments/${key}: {persist: true}

  table:
    cmd: longact table experiments --out results
    deps: [experiments]
    outs:
      - results/tables.md: {cache: false}
      - results/results.csv: {cache: false}
    metrics:
      - results/metrics.json: {cache: false}

  report:
    foreach: ${reports}
    do:
      cmd: longact report experiments/${item} --out reports/${item}/report.html
      deps: ["experiments/${item}"]
      outs: ["reports/${item}/report.html", "reports/${item}/report-figures"]

  submission:
    foreach: ${submissions}
    do:
      cmd: >-
        longact submission experiments/${item} submissions/${key} --challenge ${dataset}
        ${supervision}
      deps: ["experiments/${item}"]
      outs: ["submissions/${key}"]

plots:
  - results/results.csv:
      template: bar_horizontal
      x: mean
      y: experiment
