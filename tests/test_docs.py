"""The manual's commands and examples, run on drawn videos with a stand-in for the backbones."""

import re
import shlex
from pathlib import Path

import pytest

from tests.support.miniatures import make_breakfast
from tests.support.videos import draw_video

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"(<!-- not run: .+ -->\n)?```(\w*) ?(.*)\n((?s:.*?))```")


WITH_EXAMPLES = [
    page for page in PAGES if re.search("^(longact |```python)", page.read_text(), re.M)
]


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_examples_run(page, here, longact, monkeypatch):
    # The examples must run, but need not learn.
    monkeypatch.setattr("heads.loop.MIN_STEPS", 1)
    monkeypatch.setattr("heads.base.Head.fewest_epochs", 2)
    for seed in range(10):
        draw_video(Path("videos", ("coffee", "tea")[seed % 2], f"{seed // 2}.mp4"), seed=seed)
    draw_video(Path("new.mp4")), make_breakfast(Path("Breakfast"))
    longact("extract", "videos", "features.zarr")
    longact("train", "videos", "features.zarr", "run")
    for excuse, language, name, text in BLOCK.findall(page.read_text()):
        if excuse:
            continue
        if language == "csv":
            Path(name).write_text(text)
        elif language == "python":
            exec(text, {})
        elif language == "sh":
            for line in re.findall("^longact (.*)", text, re.MULTILINE):
                longact(*shlex.split(line, comments=True))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]+)#?([^)]*)\)", page.read_text()):
        assert (page.parent / target).exists()
        if anchor:
            headings = re.findall("^#+ (.*)", (page.parent / target).read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
