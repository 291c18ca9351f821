"""The repository's own pipeline, cut down further. `make demo` runs it whole."""

import json
import shutil
import subprocess
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[1]


def test_the_demo_runs_to_its_report_and_then_has_nothing_to_do(tmp_path):
    def run(*command):
        return subprocess.run(
            command, cwd=tmp_path, check=True, capture_output=True, text=True
        ).stdout

    for name in ("extract", "heads", "longact_runtime", "pipeline", "stores"):
        shutil.copytree(ROOT / name, tmp_path / name)
    (tmp_path / ".dvc").mkdir()
    for name in (".dvc/config", ".dvc/.gitignore", ".dvcignore", ".gitignore", "dvc.yaml"):
        shutil.copy(ROOT / name, tmp_path / name)
    params = yaml.safe_load((ROOT / "params.yaml").read_text())
    params["activities"]["draw"]["videos-per-class"], params["objects"]["draw"]["videos"] = 3, 5
    params["timeline"]["draw"]["videos"] = 3
    params["timeline"]["extract"]["stride"] = 16
    for branch in params.values():
        branch["extract"].update(segments=5, size=32)
        branch["train"]["epochs"] = 2
    (tmp_path / "params.yaml").write_text(yaml.safe_dump(params))
    run("git", "init"), run("git", "add", ".")

    run("dvc", "repro")
    assert "on 4 held-out videos" in run("python", "-m", "pipeline.demo", "summary", "demo")
    assert (tmp_path / "demo/report/report.html").exists()
    assert json.loads(run("dvc", "status", "--json")) == {}
    assert run("git", "ls-files", "--others", "--modified", "--exclude-standard") == "dvc.lock\n"
