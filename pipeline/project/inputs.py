"""A project's first stage. It hashes the inputs that DVC cannot track into files that it can."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from heads.code import code_version
from pipeline.datasets import read_dataset
from stores.classes import class_list_path
from stores.errors import LongactError, SettingsError
from stores.files import is_vacant, refuse_foreign_file, write_json
from stores.fingerprints import content_hashes, fingerprints
from stores.manifest import Manifest, read_manifest, write_manifest
from stores.manifest.folder import visible_files

# DVC puts the names in these sections into shell commands without quoting them.
NAMING_SECTIONS = ("manifests", "features", "experiments", "reports", "submissions")
PLAIN_NAME = re.compile(r"\w[\w.+=%/-]*")


def write_inputs(params_path: Path, out: Path, name: str | None = None) -> int:
    """Write the manifest and hashes, and return the clip count. `name` is a key of `manifests`."""
    project, params = params_path.parent, _read_params(params_path)
    manifest = _read_source(params_path, params, name)
    clips, table = [entry.clip for entry in manifest.entries], out / "clips.csv"
    if manifest.source.resolve().is_relative_to(out.resolve()):
        raise SettingsError(f"{manifest.source}: lies in {out}, which is written anew; move it")
    for record in ("extract.json", "train.json"):
        refuse_foreign_file(out / record, "a list of inputs", rb'\{\s*"files"')

    def hashes(option: str) -> dict[str, str]:
        named = [project / path for path in _values_of(option, params)]
        files = [f for path in named for f in (visible_files(path) if path.is_dir() else [path])]
        found = content_hashes(files)
        return {str(file): str(found[file]) for file in files}

    videos = {clip.id: str(found) for clip, found in zip(clips, fingerprints(clips), strict=True)}
    if not (out / "extract.json").exists() and not is_vacant(out):
        raise LongactError(f"{out}: holds other files; move them, or choose another folder")
    write_json(out / "extract.json", {"files": hashes("weights"), "clips": videos})
    write_manifest(manifest, table, replace=True)
    if not manifest.classes.tags:
        class_list_path(table).unlink(missing_ok=True)
    write_json(out / "train.json", {"files": hashes("rules"), "code": code_version()})
    return len(clips)


def _read_params(path: Path) -> dict[str, Any]:
    try:
        params = dict(yaml.safe_load(path.read_bytes()))
    except (yaml.YAMLError, TypeError, ValueError) as error:
        raise SettingsError(f"{path}: is not a readable params.yaml") from error
    for section in NAMING_SECTIONS:
        for name in params.get(section) or ():
            if not PLAIN_NAME.fullmatch(str(name)):
                raise SettingsError(f"{path}: name '{name}' with letters, digits, - and _ alone")
    return params


def _read_source(path: Path, params: Mapping[str, Any], name: str | None) -> Manifest:
    project = path.parent
    try:
        if name is None:
            source = project / str(params["source"])
        else:
            options = params["manifests"][name]
            dataset, split = options["dataset"], options.get("split")
    except (KeyError, TypeError) as error:
        raise SettingsError(f"{path}: has no '{name or 'source'}' to read") from error
    if name is None:
        return read_manifest(source)
    return read_dataset(dataset, project / "annotations", project / "videos", split)


def _values_of(option: str, node: object) -> Iterator[str]:
    """Every value of an option: as `rules: PATH`, or in `set` or `vary` as `rules=PATH,PATH`."""
    if isinstance(node, dict):
        for key, value in node.items():
            if key == option and isinstance(value, str):
                yield value
            else:
                yield from _values_of(option, value)
    elif isinstance(node, list):
        for item in node:
            yield from _values_of(option, item)
    elif isinstance(node, str) and node.startswith(f"{option}="):
        paths = node.removeprefix(f"{option}=")
        yield from dict.fromkeys([paths, *paths.split(",")])
