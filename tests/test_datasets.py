import csv
import itertools
import json
import shutil
import tarfile
import zipfile
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax

from extract.decoding.sampling import sample_bursts
from heads.evaluation import Evaluation
from heads.states.model import StateHead, StateSettings
from heads.tasks import task_of
from pipeline.datasets import read_dataset
from pipeline.datasets.submissions import write_scores
from stores.errors import RunError, TableError
from stores.manifest import read_manifest
from stores.manifest.checks import check_labels, check_rare_classes
from tests.support.miniatures import make_breakfast, make_charades
from tests.support.videos import draw_video, spec_for


@pytest.fixture(scope="module")
def annotations(shared):
    return shared / "data/annotations"


@pytest.fixture(scope="module")
def epic55(annotations, longact, tmp_path_factory):
    out = tmp_path_factory.mktemp("epic55") / "manifest.csv"
    errors = longact("manifest", annotations / "epic55", out, "--dataset=epic55").stderr
    assert "432 of the 432 videos are not in" in errors
    return read_manifest(out)


def task_of_all_labelled(manifest):
    entries = [replace(entry, split="train") for entry in manifest.entries if entry.verb]
    return task_of(replace(manifest, entries=entries))


def test_epic55_loads_whole(epic55):
    assert len(epic55.split("train")) + len(epic55.split("val")) == 28_472
    assert Counter(entry.subset for entry in epic55.split("test")) == {"seen": 8047, "unseen": 2929}
    task = task_of_all_labelled(epic55)
    assert [len(names) for names in task.classes.values()] == [125, 352, 2513]
    assert [len(epic55.classes.tagged(kind, "many-shot")) for kind in task.classes] == [26, 71, 819]
    first = epic55.entries[0]
    assert (first.clip.id, first.clip.span, first.verb, first.nouns) == (
        "0",
        "@0.14-3.37",
        "open",
        ("cupboard",),
    )


def test_epic55_validation_has_seen_and_unseen_kitchens(epic55):
    def participants(split, subset=""):
        return {entry.group[:3] for entry in epic55.split(split) if entry.subset == subset}

    assert len(participants("val", "unseen")) == 6
    assert not participants("val", "unseen") & participants("train")
    assert set() < participants("val", "seen") <= participants("train")
    assert not {e.group for e in epic55.split("val")} & {e.group for e in epic55.split("train")}


def test_the_state_head_has_the_authors_size_and_its_rules_speak_epic(epic55):
    task = task_of_all_labelled(epic55)
    head = StateHead(StateSettings(), task, (15, 7, 7, 512))
    assert sum(p.numel() for p in head.parameters()) == 5_096_072
    for verb, noun in head.book.rules:
        assert verb in task.classes["verb"] and noun in ["", *task.classes["noun"]]


def test_epic100_loads_whole(annotations):
    manifest = read_dataset("epic100", annotations / "epic100")
    check_labels(manifest), check_rare_classes(manifest)
    assert len(manifest.entries) == len(manifest.split("val")) == 9668
    assert {e.group[:3] for e in manifest.entries if e.subset == "unseen"} == {"P18", "P32"}
    assert [len(manifest.classes.names(kind)) for kind in ("verb", "noun")] == [97, 300]
    assert [len(manifest.classes.tagged(kind, "tail")) for kind in ("verb", "noun")] == [86, 228]


def submit(challenge, manifest, entries, path, *levels):
    task, rng = task_of_all_labelled(manifest), np.random.default_rng(0)
    scores = {o: rng.dirichlet(np.ones(len(n)), len(entries)) for o, n in task.classes.items()}
    write_scores(
        challenge,
        Evaluation(task, entries, scores, {}, ""),
        spec_for(burst_frames=1),
        path,
        *levels,
    )
    with zipfile.ZipFile(path) as archive:
        return {name: json.loads(archive.read(name)) for name in archive.namelist()}, task, scores


def test_an_epic55_submission_has_the_official_form(epic55, annotations, tmp_path):
    files, task, scores = submit("epic55", epic55, epic55.split("test"), tmp_path / "s.zip")
    assert list(files) == ["seen.json", "unseen.json"]
    for content, table in zip(files.values(), ("s1", "s2"), strict=True):
        assert (content["version"], content["challenge"]) == ("0.1", "action_recognition")
        with (annotations / f"epic55/EPIC_test_{table}_timestamps.csv").open() as file:
            assert list(content["results"]) == [row["uid"] for row in csv.DictReader(file)]
        sizes = {tuple(map(len, result.values())) for result in content["results"].values()}
        assert sizes == {(125, 352, 100)}
    first = files["seen.json"]["results"]["1924"]
    assert np.exp(first["verb"]["2"]) == pytest.approx(
        scores["verb"][0, task.class_indices["verb"]["open"]], 1e-4
    )
    verb, noun = map(int, max(first["action"], key=first["action"].get).split(","))
    best = task.classes["action"][scores["action"][0].argmax()]
    assert best == f"{task.classes['verb'][verb]}|{task.classes['noun'][noun]}"


def test_an_epic100_submission_has_the_official_form(annotations, tmp_path):
    manifest = read_dataset("epic100", annotations / "epic100")
    files, *_ = submit("epic100", manifest, manifest.entries[:50], tmp_path / "s.zip")
    results = files["test.json"].pop("results")
    header = {"version": "0.2", "challenge": "action_recognition"}
    assert files == {"test.json": header | {"sls_pt": 1, "sls_tl": 3, "sls_td": 3}}
    assert {kind: list(scores) for kind, scores in results["P01_11_0"].items()} == {
        "verb": list(map(str, range(97))),
        "noun": list(map(str, range(300))),
    }
    with pytest.raises(RunError, match="--dataset epic55"):
        submit("epic55", manifest, manifest.entries[:50], tmp_path / "s.zip")


def test_the_supervision_levels_are_the_users(annotations, tmp_path):
    manifest = read_dataset("epic100", annotations / "epic100")
    levels = {"sls_pt": 4, "sls_td": 4}
    files, *_ = submit("epic100", manifest, manifest.entries[:5], tmp_path / "s.zip", levels)
    assert [files["test.json"][f"sls_{name}"] for name in ("pt", "tl", "td")] == [4, 3, 4]


def test_epic100s_action_score_is_what_its_submission_gets(annotations, tmp_path):
    """The server's rule, applied to the file: rank every pair by its verb times its noun."""
    manifest = read_dataset("epic100", annotations / "epic100")
    task, entries, rng = (
        task_of_all_labelled(manifest),
        manifest.entries[:300],
        np.random.default_rng(0),
    )
    scores = {}
    for output, truth in task.targets(entries).items():
        logits = rng.normal(size=(300, len(task.classes[output])))
        logits[range(300), truth] += 3 * (output != "action")
        scores[output] = softmax(logits, axis=1)
    write_scores("epic100", Evaluation(task, entries, scores, {}, ""), spec_for(), tmp_path / "s")
    results = json.loads(zipfile.Path(tmp_path / "s", "test.json").read_text())["results"]
    ranks = []
    for entry in entries:
        products = np.outer(*(softmax([*s.values()]) for s in results[entry.clip.id].values()))
        true = products[
            task.class_indices["verb"][entry.verb], task.class_indices["noun"][entry.nouns[0]]
        ]
        ranks.append((products > true).sum())
    found = task.measure(entries, scores)["action"]
    assert (found["top1"], found["top5"]) == tuple(np.mean(np.less(ranks, k)) for k in (1, 5))
    assert 0.2 < found["top1"] < found["top5"] < 0.9


def test_epics_frames_have_their_own_rate_and_give_way_to_the_video(annotations, tmp_path):
    shutil.copytree(annotations / "epic100", tables := tmp_path / "annotations")
    columns = "narration_id,video_id,start_timestamp,stop_timestamp\n"
    rows = [f"{v}_10,{v},00:00:22.30,00:00:22.90\n" for v in ("P01_101", "P01_01", "P01_102")]
    (tables / "EPIC_100_test_timestamps.csv").write_text(columns + "".join(rows))
    for kind, video, number in itertools.product(
        ("object_detection_images", "rgb_frames"), ("P01_101", "P01_01", "P01_102"), (1, 2)
    ):
        (folder := tmp_path / "EPIC/P01" / kind / video).mkdir(parents=True, exist_ok=True)
        (folder / f"frame_{number:010}.jpg").touch()
    draw_video(tmp_path / "EPIC/P01/videos/P01_102.MP4")
    clips = [e.clip for e in read_dataset("epic100", tables, tmp_path / "EPIC").split("test")]
    assert [(clip.video.parent.name, clip.fps) for clip in clips] == [
        ("rgb_frames", 50),
        ("rgb_frames", 60),
        ("videos", None),
    ]
    frames = sample_bursts(np.arange(2000) / clips[0].fps, clips[0], spec_for(burst_frames=1))
    assert (frames.min(), frames.max() + 1) == (1115, 1145)


def never_positive(manifest):
    tested = {label for entry in manifest.split("test") for label in entry.labels}
    return [name for name in manifest.classes.names("label") if name not in tested]


def test_epic55_as_whole_videos(annotations):
    manifest = read_dataset("epic55-videos", annotations / "epic55")
    assert (len(manifest.split("train")), len(manifest.split("test"))) == (205, 67)
    assert (len(manifest.classes.names("label")), len(never_positive(manifest))) == (71, 2)


def test_breakfast_loads_whole(annotations, tmp_path):
    with tarfile.open(annotations / "breakfast/segmentation.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    manifest = read_dataset("breakfast", tmp_path)
    assert (len(manifest.split("train")), len(manifest.split("test"))) == (1357, 355)
    check_labels(manifest), check_rare_classes(manifest)
    assert len(task_of(manifest).classes["label"]) == 10
    with (annotations / "breakfast/videos.csv").open() as file:
        paths = {tmp_path / row["path"] for row in csv.DictReader(file)}
    assert {entry.clip.video for entry in manifest.entries} == paths
    for split, count in {"s1": 252, "s2": 451, "s3": 433, "s4": 576}.items():
        tested = read_dataset("breakfast", tmp_path, split=split).split("test")
        official = (annotations / f"breakfast/splits/{split}.txt").read_text().split()
        assert len(tested) == count and {entry.clip.id for entry in tested} == set(official)
    actions = read_dataset("breakfast-actions", tmp_path)
    assert len(actions.classes.names("label")) == 48
    assert never_positive(actions) == [
        "pour_flour",
        "pour_oil",
        "stir_tea",
        "take_butter",
        "take_topping",
    ]
    segments = read_dataset("breakfast-segmentation", tmp_path)
    check_labels(segments)
    assert len(segments.entries) == 11_880 - 13  # some are empty
    assert len({entry.clip.video for entry in segments.split("test")}) == 252
    first, second = segments.entries[:2]
    assert (first.clip.id, first.labels) == ("P03_cam01_P03_cereals@0-2", ("SIL",))
    assert second.clip.start_seconds == 30 / 15


def test_breakfast_text_annotations_beside_videos_whose_names_repeat(tmp_path):
    entries = read_dataset("breakfast-actions", make_breakfast(tmp_path)).entries
    assert (
        len({entry.clip.video for entry in entries if entry.clip.video.exists()})
        == len(entries)
        == 24
    )
    assert (entries[0].clip.id, entries[0].labels) == (
        "P03_cam01_P03_coffee",
        ("SIL", "pour_coffee"),
    )
    (tmp_path / "P03/cam01/P03_tea.txt").write_text("1-30 SIL\n31 pour")
    with pytest.raises(TableError, match=r"P03_tea\.txt: .*line 2"):
        read_dataset("breakfast-actions", tmp_path)


@pytest.mark.parametrize(("old", "new"), [("07E49", "7.00E+49"), ("c000 0.0 1.5", "opens a door")])
def test_charades_damaged_by_a_spreadsheet_is_refused(tmp_path, old, new):
    manifest = read_dataset("charades", make_charades(tmp_path))
    assert [(e.clip.id, len(e.labels)) for e in manifest.entries[:3]] == [
        ("07E49", 2),
        ("00607", 2),
        ("150E6", 0),
    ]
    table = tmp_path / "Charades/Charades_v1_train.csv"
    table.write_text(table.read_text().replace(old, new, 1))
    with pytest.raises(TableError, match=r"train\.csv:\n  line 2: .*spreadsheet"):
        read_dataset("charades", tmp_path)
