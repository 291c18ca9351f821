"""`longact report`: one page that works offline, with each figure also saved as a file."""

import base64
import html
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

from heads.run import Run
from heads.states.model import StateHead
from heads.videograph.nodes import NodeHead
from longact_runtime.cores import obeying_cores
from pipeline.experiments import results as sweeps
from pipeline.report import graphs, performance, states, thresholds
from pipeline.report.figures import Exhibit, paper_style, to_svg
from pipeline.report.reported_run import ORDERS, ReportedRun
from pipeline.report.timelines import SIGNATURE, Videos, report_timelines
from stores.errors import StoreChangedError, StoreError
from stores.files import PathName, as_paths, refuse_foreign_file, replacing
from stores.location import Where

LINEAR_ONLY = (
    "The linear path gives all the answers, because the head's network did not clearly improve on "
    "it for held-out clips. The figures from the learning curves on show that network."
)


@dataclass(frozen=True)
class _PageFigure:
    title: str
    caption: str
    file: str
    data: str


@obeying_cores
def write_report(
    folders: PathName | Iterable[PathName],
    out: PathName,
    device: str = "auto",
    store: Where | None = None,
    with_stores: Sequence[Where] = (),
    truth: PathName | None = None,
    videos: Videos = "auto",
    *,
    cores: int | None = None,
) -> None:
    """Show what runs learned, or what was predicted, on one page that works offline.

    Args:
        folders: Runs or sweeps. Of a sweep's seeds, the first is shown, with all its folds. A
            file is read as what `predict` printed, as JSON or CSV.
        out: The HTML file to write. Its figures are also saved in a folder beside it.
        device: "auto", "cpu", "cuda" or "cuda:N".
        store: The store of the features, instead of each run's own.
        with_stores: The stores to join to it, instead of each run's own.
        truth: A manifest of the annotated spans, to compare predictions with.
        videos: For timelines, "auto" makes a small copy of each video that a browser cannot play,
            "copy" makes one of every video, and "none" leaves the videos out.
        cores: CPU cores to use. By default all.
    """
    out = Path(out)
    refuse_foreign_file(out, "a report", SIGNATURE)
    figures = out.with_name(f"{out.stem}-figures")
    swept: list[sweeps.Result] = []
    reported_runs = []
    paths = as_paths(folders)
    files = [path for path in paths if path.is_file()]
    for folder in (path for path in paths if path not in files):
        shown = [[folder]]
        if (folder / sweeps.RECORD).exists():
            results, runs = sweeps.load_sweep(folder)
            swept += results
            shown = sweeps.first_seeds(runs)
        reported_runs += [
            ReportedRun(list(map(Run, folds)), device, store, with_stores) for folds in shown
        ]

    timeline_runs = [reported for reported in reported_runs if reported.run.task.kind == "timeline"]
    reported_runs = [reported for reported in reported_runs if reported not in timeline_runs]
    report_timelines(timeline_runs, files, truth, videos, out, beside=bool(reported_runs))
    if not reported_runs:
        return

    svgs: dict[Path, bytes] = {}

    def saved(prefix: str, exhibits: Iterable[Exhibit]) -> Iterator[_PageFigure]:
        for exhibit in exhibits:
            svg, path = to_svg(exhibit.figure), figures / f"{prefix}{exhibit.name}.svg"
            svgs[path] = svg
            data = base64.b64encode(svg).decode()
            yield _PageFigure(exhibit.title, exhibit.caption, f"{figures.name}/{path.name}", data)

    with paper_style():
        sections = [
            {"reported": reported, "figures": list(saved(f"run{number}-", _exhibits(reported)))}
            for number, reported in enumerate(reported_runs, start=1)
        ]
        overview = list(saved("", performance.comparison(reported_runs)))
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__name__, "."), autoescape=True)
    page = environment.get_template("page.html").render(
        sections=sections, overview=overview, swept=swept
    )
    _replace_figures(out, figures, svgs)
    with replacing(out) as partial:
        partial.write_text(page, encoding="utf-8", errors="backslashreplace")


def _replace_figures(page: Path, folder: Path, svgs: Mapping[Path, bytes]) -> None:
    """Replace the earlier page's figures. No other file in the folder is touched."""
    text = page.read_text(encoding="utf-8", errors="replace") if page.exists() else ""
    names = re.findall(r"<code>[^<]*/([^</]+\.svg)</code></figcaption>", text)
    earlier = {folder / html.unescape(name) for name in names}
    for path in svgs.keys() - earlier:
        refuse_foreign_file(path, "a figure", rb".*<dc:title>longact</dc:title>")
    for path in earlier - svgs.keys():
        path.unlink(missing_ok=True)
    for path, svg in svgs.items():
        with replacing(path) as partial:
            partial.write_bytes(svg)


def _exhibits(reported: ReportedRun) -> Iterator[Exhibit]:
    head = reported.model.head
    has_features = _try_scoring(reported)
    if "natural" in reported.evaluations:
        yield from performance.confusions(reported)
        if has_features:
            yield from performance.worst_mistakes(reported)
            yield from thresholds.precision_against_recall(reported)
        yield from performance.by_class(reported)
    yield performance.learning_curves(reported)
    if not reported.model.uses_network:
        reported.notes.append(LINEAR_ONLY)
    if isinstance(head, NodeHead):
        yield graphs.node_drift(reported)
        if has_features:
            yield from graphs.from_features(reported, head)
    if isinstance(head, StateHead) and has_features:
        yield from states.from_features(reported, head)
    reported.release()


def _try_scoring(reported: ReportedRun) -> bool:
    """Score the run in each order. Without its features, load saved scores and return False."""
    try:
        reported.score(ORDERS)
    except StoreError as error:
        if reported.has_named_store or isinstance(error, StoreChangedError):
            raise
        reported.load_saved_evaluations()
        reported.notes.append(f"The figures that need its features are left out. {error}")
        return False
    return True
