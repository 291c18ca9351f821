"""What an installation gets: pyproject.toml's ranges for pip, and the lock for `make`."""

import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import grimp
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PACKAGES = ["extract", "heads", "longact", "longact_runtime", "pipeline", "stores"]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
LOCK = (ROOT / "requirements.lock").read_text()


def test_every_library_that_is_imported_has_both_bounds():
    graph = grimp.build_graph(*PACKAGES, include_external_packages=True, cache_dir=None)
    libraries = {module.partition(".")[0] for module in graph.modules}
    libraries -= {*PACKAGES, *sys.stdlib_module_names}
    distributions = packages_distributions()
    imported = {canonicalize_name(distributions[library][0]) for library in libraries}
    bounded = {
        wanted.name
        for wanted in map(Requirement, PROJECT["dependencies"])
        if {bound.operator for bound in wanted.specifier} == {">=", "<"}
    }
    assert "av" in imported and imported <= bounded


@pytest.mark.parametrize("python", ["3.12.0", "3.15.0"])
def test_the_lock_has_an_allowed_version_of_each_library(python):
    pins = [Requirement(line) for line in LOCK.splitlines() if not line.lstrip().startswith("#")]
    locked = {
        pin.name: str(pin.specifier).removeprefix("==")
        for pin in pins
        if not pin.marker or pin.marker.evaluate({"python_full_version": python})
    }
    for text in [*PROJECT["dependencies"], *PROJECT["optional-dependencies"]["dev"]]:
        wanted = Requirement(text)
        assert locked[wanted.name] in wanted.specifier, "run `make lock`"


def test_the_lock_names_no_host_or_path():
    assert "/" not in LOCK
