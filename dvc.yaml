# Stores and runs persist between attempts, so that an interrupted stage resumes.
# --replace lets a stage start afresh when its settings have changed.
stages:
  draw-activities:
    cmd: python -m pipeline.demo activities demo/activities/videos ${activities.draw}
    deps: [pipeline/demo/activities.py, pipeline/demo/encoding.py]
    outs: [demo/activities/videos]

  manifest-activities:
    cmd: longact manifest demo/activities/videos demo/activities/manifest.csv
    deps: [demo/activities/videos, stores]
    outs: [demo/activities/manifest.csv]

  extract-activities:
    cmd: >-
      longact extract demo/activities/manifest.csv demo/activities/features.zarr
      ${activities.extract} --replace
    deps: [demo/activities/manifest.csv, demo/activities/videos, extract, longact_runtime, stores]
    outs:
      - demo/activities/features.zarr: {persist: true}

  train-activities:
    cmd: >-
      longact train demo/activities/manifest.csv demo/activities/features.zarr demo/activities/run
      --head videograph --replace
      --seed ${activities.train.seed}
      --set epochs=${activities.train.epochs}
      --set learning_rate=${activities.train.learning_rate}
      --set nodes=${activities.train.nodes}
      --set channels=${activities.train.channels}
    deps: [demo/activities/manifest.csv, demo/activities/features.zarr, heads]
    outs:
      - demo/activities/run: {persist: true}

  evaluate-activities:
    foreach: [natural, random]
    do:
      cmd: longact evaluate demo/activities/run --order ${item} --out demo/activities/${item}
      deps: [demo/activities/run, demo/activities/features.zarr, heads]
      outs:
        - demo/activities/${item}/predictions.csv
      metrics:
        - demo/activities/${item}/metrics.json

  draw-objects:
    cmd: python -m pipeline.demo objects demo/objects/videos ${objects.draw}
    deps: [pipeline/demo/objects.py, pipeline/demo/encoding.py]
    outs: [demo/objects/videos]

  manifest-objects:
    cmd: longact manifest demo/objects/videos/segments.csv demo/objects/manifest.csv
    deps: [demo/objects/videos, stores]
    outs: [demo/objects/manifest.csv]

  extract-objects:
    cmd: >-
      longact extract demo/objects/manifest.csv demo/objects/features.zarr
      ${objects.extract} --replace
    deps: [demo/objects/manifest.csv, demo/objects/videos, extract, longact_runtime, stores]
    outs:
      - demo/objects/features.zarr: {persist: true}

  train-objects:
    cmd: >-
      longact train demo/objects/manifest.csv demo/objects/features.zarr demo/objects/run
      --head states --replace
      --seed ${objects.train.seed}
      --set epochs=${objects.train.epochs}
    deps: [demo/objects/manifest.csv, demo/objects/features.zarr, heads]
    outs:
      - demo/objects/run: {persist: true}

  evaluate-objects:
    foreach: [natural, reversed]
    do:
      cmd: longact evaluate demo/objects/run --order ${item} --out demo/objects/${item}
      deps: [demo/objects/run, demo/objects/features.zarr, heads]
      outs:
        - demo/objects/${item}/predictions.csv
      metrics:
        - demo/objects/${item}/metrics.json

  draw-recordings:
    cmd: python -m pipeline.demo recordings demo/timeline/videos ${timeline.draw}
    deps: [pipeline/demo/recordings.py, pipeline/demo/activities.py, pipeline/demo/encoding.py]
    outs: [demo/timeline/videos]

  extract-timeline:
    cmd: >-
      longact extract demo/timeline/videos/spans.csv demo/timeline/features.zarr
      --timeline ${timeline.extract} --replace
    deps: [demo/timeline/videos, extract, longact_runtime, stores]
    outs:
      - demo/timeline/features.zarr: {persist: true}

  train-timeline:
    cmd: >-
      longact train demo/timeline/videos/spans.csv demo/timeline/features.zarr demo/timeline/run
      --head timeline --replace
      --seed ${timeline.train.seed}
      --set epochs=${timeline.train.epochs}
    deps: [demo/timeline/videos, demo/timeline/features.zarr, heads]
    outs:
      - demo/timeline/run: {persist: true}

  evaluate-timeline:
    cmd: longact evaluate demo/timeline/run --out demo/timeline/evaluation
    deps: [demo/timeline/run, demo/timeline/features.zarr, heads]
    outs:
      - demo/timeline/evaluation/events.csv
    metrics:
      - demo/timeline/evaluation/metrics.json

  report:
    cmd: longact report demo/activities/run demo/objects/run --out demo/report/report.html
    deps: [demo/activities/run, demo/objects/run, pipeline/report]
    outs: [demo/report]

  report-timeline:
    cmd: longact report demo/timeline/run --out demo/timeline/report.html
    deps: [demo/timeline/run, pipeline/report]
    outs: [demo/timeline/report.html]

plots:
  - activities-loss:
      x: epoch
      y:
        demo/activities/run/history.csv: [train_loss, val_loss]
  - activities-confusion:
      template: confusion
      x: label
      y:
        demo/activities/natural/predictions.csv: predicted_label
  - objects-loss:
      x: epoch
      y:
        demo/objects/run/history.csv: [train_loss, val_loss]
  - objects-verbs-played-backwards:
      template: confusion
      x: verb
      y:
        demo/objects/reversed/predictions.csv: predicted_verb
