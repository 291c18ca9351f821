#!/usr/bin/env bash
# Install the last commit into an empty environment as a user would, with the newest or the oldest
# libraries that it allows, and do the main job. Run it through `make newest` or `make oldest`.
set -euo pipefail
versions=$1
root=$(cd "$(dirname "$0")/.." && pwd)
shared=$(cd "$root/../shared" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

git clone --quiet "$root" source
ln -s "$shared" shared
"${PYTHON:-python3}" -m venv environment
source environment/bin/activate
touch constraints.txt
if [[ $versions == oldest ]]; then
    # pip cannot choose the oldest versions, so uv lists them for it.
    uv pip compile --quiet --resolution lowest-direct source/pyproject.toml -o constraints.txt
fi
pip install --quiet --constraint constraints.txt "git+file://$root"
pip list 2>/dev/null | grep -E '^(av|distributed|networkx|numba|numpy|timm|torch|zarr) '

videos=$shared/data/weizmann
weights=$shared/weights/i3d_kinetics400_rgb.pt
longact extract "$videos" features.zarr --weights "$weights" --segments 8 2>&1 | tee extract.log
longact train "$videos" features.zarr run 2>&1 | tee train.log
longact evaluate run
longact predict run "$videos/bend/daria_bend.avi" | grep ' bend '
if grep 'Using .*slower plain' extract.log train.log; then
    exit 1
fi

# What the main job leaves out: DVC, dask, the report and pytorchvideo.
longact init project --videos "$videos" --weights "$weights"
sed -i 's/^  backbone: i3d/&\n  segments: 8\n  size: 64/; s/class_weights=none/epochs=2/' project/params.yaml
(cd project && dvc repro --quiet && test -s report/report.html)
longact export project/features.zarr exported
longact extract "$videos/bend" resnet.zarr --backbone i3d-r50-imagenet --segments 2 --workers 2

if [[ ${2:-} == --tests ]]; then
    pip install --quiet --constraint constraints.txt './source[dev]'
    (cd source && pytest --quiet)
fi
echo "longact works with the $versions libraries that it allows"
