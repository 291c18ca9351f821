"""Reading other tools' annotations, and the way out to ELAN and Label Studio and back."""

import csv
import json
import shutil
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pympi
import pytest
import yaml

from stores.event_files import events_as_csv
from stores.manifest import read_manifest
from tests.support.numbered import write_numbered

pytestmark = pytest.mark.usefixtures("here")


@pytest.fixture
def samples(shared):
    return shared / "data/annotations"


def video(path, frames=50, rate=25):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return write_numbered(Path(path), range(frames), size=(16, 16), rate=rate)


def rows(path="out.csv"):
    return [
        (entry.clip.video.name, entry.clip.start_seconds, entry.clip.stop_seconds, *entry.labels)
        for entry in read_manifest(path).entries
    ]


def table(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))


def test_boris_tabular_events(samples, longact):
    sample = samples / "boris/tabular_events.csv"
    assert "1 of the 1 videos were not found" in longact("manifest", sample, "out.csv").stderr
    spans = [(3.3, 7.75), (9.9, 16.2), (18.35, 24.475), (38.425, 46.1)]
    assert rows() == [("video_test_25fps_360s.mp4", *span, "s") for span in spans]
    longact("manifest", sample, "one.csv", "--subject=subject2", "--prefix")
    assert rows("one.csv") == [("video_test_25fps_360s.mp4", 38.425, 46.1, "subject2: s")]
    assert "subject1 (3)" in longact("manifest", sample, "x.csv", "--subject=3", status=2).stderr


def test_boris_counts_time_across_files(samples, longact):
    sample = samples / "boris/aggregated_events.tsv"
    assert "--videos" in longact("manifest", sample, "out.csv", status=1).stderr
    video("v/video_test_25fps_180s.mp4", 180, 1), video("v/video_test_25fps_360s.mp4", 360, 1)
    longact("manifest", sample, "out.csv", "--videos=v")
    found = rows()
    assert Counter(row[0][-8:] for row in found) == {"180s.mp4": 6, "360s.mp4": 12}
    assert found[3] == ("video_test_25fps_180s.mp4", 32.825, 32.825, "p")
    assert found[6] == ("video_test_25fps_360s.mp4", 47.765, 73.49, "s")
    assert {row["group"] for row in table("out.csv")} == {"observation #2"}
    # Without the first file's events, nothing says that it came first.
    lines = sample.read_text().splitlines()
    Path("later.tsv").write_text("\n".join(line for line in lines if "180s" not in line))
    refusal = longact("manifest", "later.tsv", "x.csv", "--videos=v", status=1).stderr
    assert "lasts 539.92 s, but the videos that it names last 360 s" in refusal


def boris_8(*events, observation="obs"):
    """Tabular events of three files in one player and a fourth in another, offset by 100 s."""
    source = r"player #1:D:\lab\a.mp4;D:\lab\b.mp4;D:\lab\c.mp4|player #2:D:\lab\top.mp4"
    header = (
        "Observation id,Observation type,Source,Time offset (s),Media duration (s),Subject,"
        "Behavior,Modifier #1,Behavior type,Time,Media file name\n"
    )
    start = f"{observation},Media file(s),{source},100,10.000;20.000;5.000|35.000"
    return header + "".join(f"{start},{event},NA\n" for event in events)


def test_boris_8_states_lengths_and_an_offset(longact):
    events = ["m,dig,,START,102.000", "f,dig,,START,103.000", "m,dig,,STOP,104.000"]
    events += ["m,call,loud,POINT,110.000", "f,dig,,STOP,112.500"]
    Path("e.csv").write_text(boris_8(*events))
    longact("manifest", "e.csv", "out.csv")
    assert rows() == [
        ("a.mp4", 2, 4, "dig"),
        ("a.mp4", 3, 10, "dig"),
        ("b.mp4", 0, 0, "call"),
        ("b.mp4", 0, 2.5, "dig"),
        ("c.mp4", 0, None),
    ]


@pytest.mark.parametrize(
    ("events", "message"),
    [
        (["m,dig,,START,102.000"], "line 2: 'dig' never stops"),
        (["m,dig,,STOP,102.000"], "line 2: 'STOP' of 'dig' has no partner"),
        (["m,dig,,POINT,102000"], "line 2: 101900 to 101900 s is not a span"),
        (["m,dig,,POINT,soon"], "line 2: 'soon' is not a time"),
    ],
)
def test_boris_mistakes_are_refused_by_line(longact, events, message):
    Path("e.csv").write_text(boris_8(*events))
    assert message in longact("manifest", "e.csv", "out.csv", status=1).stderr


def test_two_observers_are_not_added_up(longact):
    Path("d").mkdir()
    for name, subject in [("ann", "m"), ("bob", "f")]:
        events = f"{subject},dig,,START,102.000", f"{subject},dig,,STOP,104.000"
        Path(f"d/{name}.csv").write_text(boris_8(*events, observation=name))
    longact("manifest", "d", "out.csv", "--prefix")
    assert [row[3:] for row in rows()] == [("m: dig",), ("f: dig",), (), ()]
    Path("d/bob.csv").write_text(Path("d/bob.csv").read_text().replace(",f,", ",m,"))
    assert "a.mp4 is annotated twice" in longact("manifest", "d", "x.csv", status=1).stderr


def test_boris_7_may_have_many_lines_above_its_header(samples, longact):
    text = (samples / "boris/tabular_events.csv").read_text()
    text = text.replace("a,12,", "".join(f"v{n},1\n" for n in range(30)) + "a,12,")
    Path("e.csv").write_text(text.replace("(s),0.0", "(s),-2.5"))
    longact("manifest", "e.csv", "out.csv")
    assert rows()[0][1:] == (5.8, 10.25, "s")


def test_elan_agrees_with_pympi(samples, longact):
    sample = samples / "elan/sample_3.0.eaf"
    reference = pympi.Eaf(str(sample))
    timed = [name for name, tier in reference.tiers.items() if tier[0]]
    wanted = {
        (start / 1000, stop / 1000, value)
        for name in timed
        for start, stop, value in reference.get_annotation_data_for_tier(name)
        if None not in (start, stop) and value
    }
    longact("manifest", sample, "out.csv")
    assert len(wanted) > 2000 and wanted <= {row[1:] for row in rows()}
    longact("manifest", sample, "all.csv", "--prefix")
    assert len(rows("all.csv")) == 4788
    longact("manifest", sample, "words.csv", "--tier=words-symsub")
    start, stop, _ = reference.get_annotation_data_for_tier("text")[0]
    assert rows("words.csv")[0][1:] == (start / 1000, (start + (stop - start) / 5) / 1000, "The")


def test_elan_origins_blanks_and_unaligned_slots(longact):
    video("now/my take.mp4")
    eaf = pympi.Eaf()
    eaf.add_linked_file("file:///C:/old/my take.wav", mimetype="audio/x-wav")
    eaf.add_linked_file("file:///C:/old/my%20take.mp4", mimetype="video/mp4", time_origin=500)
    for tier, annotations in {
        "nod": [(0, 100, "")],
        "hands": [(100, 200, "up"), (200, 300, "")],
        "steps": [(300, 310, "a"), (320, 330, "b"), (340, 900, "c")],
    }.items():
        eaf.add_tier(tier)
        for annotation in annotations:
            eaf.add_annotation(tier, *annotation)
    steps = eaf.tiers["steps"][0]
    a, b, c = steps
    steps[b], steps[c] = (steps[a][1], *steps[b][1:]), (steps[b][1], *steps[c][1:])
    eaf.timeslots[steps[a][1]] = eaf.timeslots[steps[b][1]] = None
    eaf.to_file("take.eaf")
    longact("manifest", "take.eaf", "out.csv", "--videos=now")
    assert {row["video"] for row in table("out.csv")} == {"now/my take.mp4"}
    assert [row[1:] for row in rows()] == [
        (0.5, 0.6, "nod"),
        (0.6, 0.7, "up"),
        (0.7, 0.8, "unannotated"),
        (0.8, 1.0, "a"),
        (1.0, 1.2, "b"),
        (1.2, 1.4, "c"),
    ]


@pytest.mark.parametrize("entity", ['"ha"', 'SYSTEM "private.txt"'])
def test_xml_entities_are_refused(longact, entity):
    Path("private.txt").write_text("private")
    Path("a.eaf").write_text(f"<!DOCTYPE d [<!ENTITY e {entity}>]><d>&e;</d>")
    assert (
        "a.eaf: declares the XML entity 'e'"
        in longact("manifest", "a.eaf", "out.csv", status=1).stderr
    )


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.eaf", "<ANNOTATION_DOCUMENT><HEADER"),
        ("a.eaf", "<html/>"),
        ("a.json", "[1]"),
        ("a.json", "[" * 100_000),
        ("a.json", "[]"),
        ("a.json", '{"database": {"v": {"annotations": [{"segment": [NaN, 1], "label": "x"}]}}}'),
        ("a.json", '{"database": {"v": {"annotations": [{"segment": [2, 1], "label": "x"}]}}}'),
    ],
    ids=range(7),
)
def test_broken_files_are_named(longact, name, text):
    Path(name).write_text(text)
    assert f"Error: {name}: " in longact("manifest", name, "out.csv", status=1).stderr
    assert not Path("out.csv").exists()


def test_label_studios_sample(samples, longact):
    longact("manifest", samples / "label-studio/timeline_labels.json", "out.csv")
    name = "opossum_snow_short.mp4"
    assert rows() == [(name, 0, 0.4, "Car"), (name, 0.16, 0.6, "croquet_ball")]


def annotation(who, *ranges, **fields):
    values = [{"ranges": [{"start": a, "end": b}], "timelinelabels": ["x"]} for a, b in ranges]
    result = [{"type": "timelinelabels", "value": value} for value in values]
    return {"completed_by": who, "result": result, **fields}


def test_label_studio_urls_and_annotators(longact):
    for name in ("my take (1).mp4", "day1/cam.mp4", "day2/cam.mp4", "b c.mov"):
        video(f"v/{name}", 2)
    annotated = {
        "/data/upload/3/0a1b2c3d-my_take_1.mp4": [annotation(1, (1, 1)), annotation(2, (11, 20))],
        "/data/local-files/?d=lab/day2/cam.mp4": [annotation(1)],
        "s3://bucket/day1/cam.mp4": [annotation(2, (1, 5)), annotation(1, was_cancelled=True)],
        "https://example.invalid/b%20c.mp4?signature=a.mp4": [annotation(1, (3, 4))],
        "untouched.mp4": [],
    }
    tasks = [
        {
            "id": n,
            "data": {"video": url},
            "annotations": found,
            "predictions": [annotation(0, (1, 9))],
        }
        for n, (url, found) in enumerate(annotated.items())
    ]
    Path("e.json").write_text(json.dumps(tasks))
    call = "manifest", "e.json", "out.csv", "--videos=v"
    assert "task 0 was annotated by each of 1, 2" in longact(*call, "--fps=10", status=1).stderr
    assert "Pass --fps" in longact(*call, "--annotator=1", status=1).stderr
    longact(*call, "--fps=10", "--annotator=2", "--annotator=1")
    assert [list(row.values()) for row in table("out.csv")] == [
        ["v/my take (1).mp4", "1.0", "2.0", "x"],
        ["v/day2/cam.mp4", "", "", ""],
        ["v/day1/cam.mp4", "0.0", "0.5", "x"],
        ["v/b c.mov", "0.2", "0.4", "x"],
    ]
    tasks[0]["annotations"][0]["ground_truth"] = True
    Path("e.json").write_text(json.dumps(tasks))
    longact(*call, "--fps=10", "--replace")
    assert rows()[0][1:] == (0, 0.1, "x")
    shutil.rmtree("v/day1")
    assert "would both be taken for" in longact(*call, "--fps=10", status=1).stderr


def test_label_studios_json_min(longact):
    labels = [{"ranges": [{"start": 26, "end": 50}], "timelinelabels": ["x"]}]
    item = {"video": "a.mp4", "id": 1, "fps": 25, "annotator": 1, "annotation_id": 7}
    items = [item | {"videoLabels": labels}, item | {"annotator": 2}, {"video": "b.mp4", "id": 2}]
    Path("e.json").write_text(json.dumps(items))
    longact("manifest", "e.json", "out.csv", "--annotator=1")
    assert rows() == [("a.mp4", 1, 2, "x")]


def test_activitynet(longact):
    video("v/v_-a.1.mkv", 2)
    events = [{"segment": ["0.5", 3], "label": "Tug | war"}]
    database = {
        "-a.1": {"subset": "training", "annotations": events},
        "b": {"subset": "training", "annotations": []},
        "c": {"subset": "validation", "annotations": events},
        "d": {"subset": "testing", "annotations": []},
    }
    Path("a.json").write_text(json.dumps({"database": database}))
    longact("manifest", "a.json", "out.csv", "--videos=v")
    assert [list(row.values()) for row in table("out.csv")] == [
        ["v/v_-a.1.mkv", "0.5", "3.0", "Tug / war", "train"],
        ["b", "", "", "", "train"],
        ["c", "0.5", "3.0", "Tug / war", "test"],
    ]


def test_ms_tcn(longact):
    files = {
        "groundTruth/a.txt": "background\r\ncut\r\ncut\r\nmix\r\n",
        "groundTruth/b.txt": "background\n" * 4,
        "groundTruth/unused.txt": "cut\n",
        "splits/train.split1.bundle": "a.txt\n",
        "splits/test.split1.bundle": "b.txt\n",
        "splits/train.split2.bundle": "b.txt\n",
        "splits/test.split2.bundle": "a.txt\n",
        "mapping.txt": "0 mix\n1 background\n2 cut\n",
    }
    for name, text in files.items():
        Path("data", name).parent.mkdir(parents=True, exist_ok=True)
        Path("data", name).write_text(text, newline="")
    longact("manifest", "data/groundTruth", "out.csv", "--fps=2", "--split=2")
    assert [list(row.values()) for row in table("out.csv")] == [
        ["a", "0.5", "1.5", "cut", "test"],
        ["a", "1.5", "2.0", "mix", "test"],
        ["b", "", "", "", "train"],
    ]
    assert read_manifest("out.csv").classes.names("label") == ["mix", "cut"]
    video("v/b.mp4", 4), write_numbered(Path("v/a.mp4"), [0, 1, 5, 6], rate=10)
    longact("manifest", "data", "uneven.csv", "--videos=v")
    assert rows("uneven.csv")[:2] == [("a.mp4", 0.1, 0.6, "cut"), ("a.mp4", 0.6, 0.7, "mix")]
    video("v/b.mp4", 8)
    refusal = longact("manifest", "data", "x.csv", "--videos=v", status=1).stderr
    assert "4 lines, and its video 8 frames" in refusal


EVENTS = """video,start,stop,region,label,split,subset,group,score
v/a/cam.mp4,0.0,0.500501,,<b> & "c",train,,p1,0.9123
v/a/cam.mp4,0.0,0.0,,'=call,train,,p1,
v/a/cam.mp4,0.25,1.0,,<b> & "c",train,,p1,0.5
v/a/cam.mp4,1.5,,,unannotated,train,,p1,
v/b/cam.mp4,0.4,0.8,"0.5,0,0.5,1",走る,test,night,p2,1.0
v/é #1+%20.mp4,,,,,test,,p3,
"""


@pytest.fixture
def events():
    for name in ("a/cam", "b/cam", "é #1+%20"):
        video(f"v/{name}.mp4", 60, 30)
    Path("events.csv").write_text(EVENTS)
    return table("events.csv")


@pytest.mark.parametrize("tool", ["elan", "label-studio"])
def test_events_come_back_as_the_same_table(events, longact, tool):
    longact("annotations", "events.csv", "there", "--to", tool)
    longact("manifest", "there", "out.csv")
    assert table("out.csv") == events
    Path("v").rename("moved")
    longact("manifest", "there", "moved.csv", "--videos=moved")
    assert [row["video"] for row in table("moved.csv")] == [
        row["video"].replace("v/", "moved/") for row in events
    ]


@pytest.mark.parametrize("tool", ["elan", "label-studio"])
def test_imported_clips_keep_their_ids_in_another_folder(longact, tool):
    Path("predicted").mkdir()
    rows = ["video,start,stop,label", "a/r0,1.0,2.0,cut", "b/r0,3.0,4.0,cut"]
    Path("predicted/events.csv").write_text("\n".join([*rows, "../away/c.mp4,0.0,1.0,cut"]))
    longact("annotations", "predicted/events.csv", "to/correct", "--to", tool)
    longact("manifest", "to/correct", "out.csv")
    *imported, absent = sorted((row["video"] for row in table("out.csv")), key=len)
    assert imported == ["a/r0", "b/r0"] and absent.endswith("/c.mp4")


def test_a_prediction_without_events_is_accepted(longact):
    Path("none.csv").write_text(events_as_csv([]))
    longact("manifest", "none.csv", "out.csv")
    assert Path("out.csv").read_text("utf-8-sig") == "video,start,stop,label\n"
    assert "0 recordings" in longact("annotations", "out.csv", "there", "--to=elan").stderr
    assert "holds no event" in longact("report", "none.csv").stderr
    assert "No event was found" in Path("report.html").read_text()


def test_corrections_made_with_pympi_come_back(events, longact):
    longact("annotations", "events.csv", "there", "--to=elan")
    eaf = pympi.Eaf("there/a_cam.eaf")
    assert eaf.get_annotation_data_for_tier('<b> & "c"') == [(0, 501, '<b> & "c"')]
    assert eaf.get_annotation_data_for_tier('<b> & "c" (2)') == [(250, 1000, '<b> & "c"')]
    assert eaf.get_annotation_data_for_tier("unannotated") == [(1500, 2000, "unannotated")]
    assert eaf.media_descriptors[0]["RELATIVE_MEDIA_URL"] == "../v/a/cam.mp4"
    eaf.remove_tier('<b> & "c" (2)')
    eaf.add_annotation("走る", 1100, 1200, "走る")
    eaf.to_file("there/a_cam.eaf")
    longact("manifest", "there", "out.csv")
    added = events[2] | {"start": "1.1", "stop": "1.2", "label": "走る", "score": ""}
    assert table("out.csv") == [*events[:2], added, *events[3:]]
    corrected = Path("there/a_cam.eaf").read_bytes()
    assert (
        "a_cam.eaf" in longact("annotations", "events.csv", "there", "--to=elan", status=1).stderr
    )
    assert Path("there/a_cam.eaf").read_bytes() == corrected


def test_corrections_made_in_label_studio_come_back(events, longact):
    longact("annotations", "events.csv", "there", "--to=label-studio", "--url=http://localhost/x")
    tasks = json.loads(Path("there/tasks.json").read_text())
    assert tasks[2]["data"]["video"] == "http://localhost/x/%C3%A9%20%231%2B%2520.mp4"
    config = ElementTree.parse("there/config.xml")
    (region,) = tasks[1]["predictions"][0]["result"]
    assert region["from_name"] == config.find("TimelineLabels").get("name")
    assert region["value"]["timelinelabels"][0] in [e.get("value") for e in config.iter("Label")]
    # At 30 frames a second, 0.4 s is the start of the 13th frame, and 0.8 s the end of the 24th.
    assert region["value"]["ranges"] == [{"start": 13, "end": 24}]
    region["value"]["ranges"][0]["end"] = 30
    for task in tasks:
        task["annotations"] = task["predictions"] if task is tasks[1] else []
    Path("export.json").write_text(json.dumps(tasks))
    longact("manifest", "export.json", "out.csv")
    del events[4]["score"]
    assert table("out.csv") == [events[4] | {"stop": "1.0"}]


@pytest.mark.parametrize("layout", ["CxT", "TxC"])
def test_50_salads_goes_out_and_comes_back(shared, longact, layout):
    fold = shared / "data/50salads/fold1"
    header, *lines = fold.with_suffix(".csv").read_text().splitlines()
    files = sorted(fold.iterdir())[::7]
    Path("some").mkdir()
    for file in files:
        Path("some", file.name).symlink_to(file)
    chosen = [line for line in lines if line.split(",")[0] in {file.stem for file in files}]
    Path("some.csv").write_text("\n".join([header, *chosen]))
    longact("import", "some", "s.zarr")
    longact("export", "s.zarr", "d", "--manifest=some.csv", "--layout", layout)
    longact("manifest", "d" if layout == "CxT" else "d/annotations.json", "out.csv")

    def spans(path):
        return {(r["video"], float(r["start"]), float(r["stop"]), r["label"]) for r in table(path)}

    assert spans("out.csv") == spans("some.csv")


@pytest.fixture
def recorded(longact):
    video("v/a.1.mp4"), write_numbered(Path("v/b.mp4"), [*range(20), *range(20, 80, 2)])
    longact("extract", "v", "s.zarr", "--stride=4")
    lines = ["v/a.1.mp4,0.4,0.8,pour tea,train", "v/a.1.mp4,0.8,,stir,train"]
    lines += ["v/b.mp4,1.6,2.4,stir,test"]
    Path("events.csv").write_text("\n".join(["video,start,stop,label,split", *lines, ""]))


def test_export_for_ms_tcn(recorded, longact):
    call = "export", "s.zarr", "d", "--manifest=events.csv", "--layout=CxT"
    longact(*call), longact(*call)

    def lines(name):  # as MS-TCN reads them
        return Path("d", name).read_text().split("\n")[:-1]

    assert [line.split() for line in lines("mapping.txt")] == [
        ["0", "background"],
        ["1", "pour_tea"],
        ["2", "stir"],
    ]
    wanted = {
        "train": ["background"] * 10 + ["pour_tea"] * 10 + ["stir"] * 30,
        "test": ["background"] * 30 + ["stir"] * 10 + ["background"] * 10,
    }
    for split, labels in wanted.items():
        (name,) = lines(f"splits/{split}.split1.bundle")
        assert lines(f"groundTruth/{name}") == labels
        assert np.load(f"d/features/{name.split('.')[0]}.npy").shape[1] == len(labels)
    with Path("events.csv").open("a") as file:
        file.write("v/b.mp4,1.6,2.4,pour tea,test\n")
    assert "overlaps other classes" in longact(*call, status=1).stderr


def test_export_for_actionformer(recorded, longact):
    longact("export", "s.zarr", "d", "--manifest=events.csv")
    config = yaml.safe_load(Path("d/actionformer.yaml").read_text())
    data = config["dataset"]
    database = json.loads(Path(data["json_file"]).read_text())["database"]
    (name,) = [name for name in database if database[name]["subset"] in config["val_split"]]
    features = np.load(Path(data["feat_folder"], name + data["file_ext"]))
    assert features.shape == (
        (50 - data["num_frames"]) // data["feat_stride"] + 1,
        data["input_dim"],
    )
    (event,) = database[name]["annotations"]
    assert event["label_id"] == 1 == data["num_classes"] - 1
    frames = np.multiply(event["segment"], database[name]["fps"])
    assert frames == pytest.approx([30, 40], abs=0.02)
    longact("manifest", "d/annotations.json", "out.csv")
    assert rows()[-1][1:3] == pytest.approx((1.6, 2.4), abs=0.002)
    Path("d/annotations.json").write_text("edited")
    assert (
        "annotations.json"
        in longact("export", "s.zarr", "d", "--manifest=events.csv", status=1).stderr
    )


def test_export_keeps_groups_and_copies_on_one_side(longact):
    for number in range(10):
        video(f"v/{number}.mp4", 10 + number)
    shutil.copy("v/0.mp4", "v/copy.mp4")
    longact("extract", "v", "s.zarr", "--stride=4")
    lines = [f"v/{number}.mp4,0,0.2,x,p{number // 2}" for number in range(10)]
    Path("events.csv").write_text("\n".join(["video,start,stop,label,group", *lines]))
    longact("export", "s.zarr", "d", "--manifest=events.csv", "--layout=CxT")
    tested = Path("d/splits/test.split1.bundle").read_text().split()
    assert tested in [[f"v_{number}.txt", f"v_{number + 1}.txt"] for number in range(0, 10, 2)]
    assert len(Path("d/splits/train.split1.bundle").read_text().split()) == 8
    Path("leak.csv").write_text(
        "video,start,stop,label,split\nv/0.mp4,0,0.1,x,train\nv/copy.mp4,0.2,0.3,x,test"
    )
    assert "its copy" in longact("export", "s.zarr", "e", "--manifest=leak.csv", status=1).stderr
    assert not Path("e").exists()
