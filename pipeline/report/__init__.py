"""`longact report`: one page that works offline, with each figure also saved as a file."""

import base64
import html
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import jinja2

from heads.run import Run
from heads.states.model import StateHead
from heads.videograph.nodes import NodeHead
from pipeline.experiments import results as sweeps
from pipeline.report import graphs, performance, states
from pipeline.report.figures import Exhibit, paper_style, to_svg
from pipeline.report.subject import Subject
from stores.errors import StoreChangedError, StoreError
from stores.files import replacing, require_ours


@dataclass(frozen=True)
class _Shown:
    title: str
    caption: str
    file: str
    data: str


def write_report(
    folders: Sequence[str | PathLike[str]], out: str | PathLike[str], device: str = "auto"
) -> None:
    """`folders` are runs or sweeps. Of a sweep's seeds and folds, the first is shown in detail."""
    out = Path(out)
    require_ours(out, "a report", rb"<!doctype html>.*<title>longact report</title>")
    figures = out.with_name(f"{out.stem}-figures")
    swept: list[sweeps.Result] = []
    subjects = []
    for folder in map(Path, folders):
        runs = [folder]
        if (folder / sweeps.RECORD).exists():
            results, runs = sweeps.load_sweep(folder)
            swept += results
            runs = list({run.parent: run for run in reversed(runs)}.values())[::-1]
        subjects += [Subject(Run(run), device) for run in runs]

    svgs: dict[Path, bytes] = {}

    def saved(prefix: str, exhibits: Iterable[Exhibit]) -> Iterator[_Shown]:
        for exhibit in exhibits:
            svg, path = to_svg(exhibit.figure), figures / f"{prefix}{exhibit.name}.svg"
            svgs[path] = svg
            data = base64.b64encode(svg).decode()
            yield _Shown(exhibit.title, exhibit.caption, f"{figures.name}/{path.name}", data)

    with paper_style():
        sections = [
            {"subject": subject, "figures": list(saved(f"run{number}-", _exhibits(subject)))}
            for number, subject in enumerate(subjects, start=1)
        ]
        overview = list(saved("", performance.comparison(subjects)))
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__name__, "."), autoescape=True)
    page = environment.get_template("page.html").render(
        sections=sections, overview=overview, swept=swept
    )
    _replace_figures(out, figures, svgs)
    with replacing(out) as partial:
        partial.write_text(page, encoding="utf-8", errors="backslashreplace")


def _replace_figures(page: Path, folder: Path, svgs: Mapping[Path, bytes]) -> None:
    """Those of the earlier page give way. No other file in the folder is touched."""
    text = page.read_text(encoding="utf-8", errors="replace") if page.exists() else ""
    names = re.findall(r"<code>[^<]*/([^</]+\.svg)</code></figcaption>", text)
    earlier = {folder / html.unescape(name) for name in names}
    for path in svgs.keys() - earlier:
        require_ours(path, "a figure", rb".*<dc:title>longact</dc:title>")
    for path in earlier - svgs.keys():
        path.unlink(missing_ok=True)
    for path, svg in svgs.items():
        with replacing(path) as partial:
            partial.write_bytes(svg)


def _exhibits(subject: Subject) -> Iterator[Exhibit]:
    yield performance.learning_curves(subject)
    head = subject.head
    if isinstance(head, NodeHead):
        yield graphs.node_drift(subject)
    try:
        yield from performance.by_class(subject)
        if isinstance(head, NodeHead):
            yield from graphs.from_features(subject, head)
        if isinstance(head, StateHead):
            yield from states.from_features(subject, head)
        yield from performance.worst_mistakes(subject)
    except StoreChangedError:
        raise
    except StoreError as error:
        subject.notes.append(f"The figures that need its features are left out. {error}")
    finally:
        subject.release()
