# params.yaml lists the experiments. Stores and sweeps persist, so an interrupted stage resumes.
stages:
  manifest:
    foreach: ${manifests}
    do:
      cmd: longact manifest annotations manifests/${key}/clips.csv --videos videos ${item}
      deps: [annotations, videos]
      outs: ["manifests/${key}"]

  extract:
    foreach: ${features}
    do:
      cmd: >-
        longact extract manifests/${dataset}/clips.csv features/${key}.zarr ${item}
        --place params.yaml --replace
      deps: ["manifests/${dataset}", videos]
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
      outs: ["reports/${item}"]

  submission:
    foreach: ${submissions}
    do:
      cmd: longact submission experiments/${item} submissions/${key} --challenge ${dataset}
      deps: ["experiments/${item}"]
      outs: ["submissions/${key}"]

plots:
  - results/results.csv:
      template: bar_horizontal
      x: mean
      y: experiment
