#!/usr/bin/env bash
# Install longact from a wheel and from git in a clean environment, and use each as a new user would.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
shared=$(cd "$root/../shared" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

mkdir videos
cp -r "$shared"/data/weizmann/{bend,walk} videos
python3 -m venv environment
export PATH="$work/environment/bin:$PATH"
pip wheel --quiet --no-deps --wheel-dir wheels "$root"

for source in wheels/*.whl "git+file://$root"; do
    pip uninstall --quiet --yes longact
    pip install --quiet "$source"
    rm -rf project
    longact init project --videos videos --weights "$shared/weights/i3d_kinetics400_rgb.pt"
    (
        cd project
        sed -i 's/^  backbone: i3d/&\n  segments: 8\n  size: 112/; s/class_weights=none/epochs=5/' params.yaml
        dvc repro --quiet
        longact predict run videos/bend/daria_bend.avi
        longact export features.zarr exported
        test -s report/report.html
    )
    echo "$source works"
done
