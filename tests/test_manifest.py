import csv
import datetime
import os
from collections import Counter
from dataclasses import replace
from pathlib import Path

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from heads.splits import with_splits
from stores.clips import Clip
from stores.errors import TableError
from stores.manifest import Entry, Manifest, read_clips, read_manifest, write_manifest

CLEAN = """video,id,start,stop,label,split
a/1.mp4,007,1.5,62.25,café,train
a/2.mp4,1E5,0,3600,"cut, dice",test
"""


def read(folder, text, name="m.csv"):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_manifest(folder / name)


def test_a_clean_table(tmp_path):
    manifest = read(tmp_path, CLEAN)
    assert manifest.task == "single-label"
    assert manifest.entries == [
        Entry(Clip("007", tmp_path / "a/1.mp4", 1.5, 62.25), ("café",), split="train"),
        Entry(Clip("1E5", tmp_path / "a/2.mp4", 0, 3600), ("cut, dice",), split="test"),
    ]


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n,,,\n\n"),
        "My videos, spring\n\n" + CLEAN,
        CLEAN.replace("video,id,start", " Video , ID,START ").replace("train", "Train"),
        CLEAN.replace("3600", "3.6E+03"),
        CLEAN.replace("a/", "a\\"),
        CLEAN.replace("62.25", "0:01:02.25").replace("3600", "60:00"),
        CLEAN.replace("split\n", "split,notes\n").replace(
            "train\n", 'train,"two\nlines, a, b, c, d, e, f, g\nsame as b.mp4"\n'
        ),
        "sep=;\nvideo;id;start;stop;label;split\n"
        "a/1.mp4;007;1,5;62,25;café;train\na/2.mp4;1E5;;3600;cut, dice;test",
        "video\tid\tstart\tstop\tlabel\tsplit\n"
        "a/1.mp4\t007\t1.5\t62.25\tcafé\ttrain\na/2.mp4\t1E5\t\t3600\tcut, dice\ttest",
    ],
)
def test_tables_as_people_save_them(tmp_path, saved):
    assert read(tmp_path, saved).entries == read(tmp_path, CLEAN).entries


def test_a_workbook_gives_the_same(tmp_path):
    book = openpyxl.Workbook()
    for row in (
        ["My videos"],
        [],
        ["Video", "id", "start", "stop", "label", "split", "fps"],
        ["a/1.mp4", "007", 1.5, datetime.time(0, 1, 2, 250_000), "café", "train", 25],
        ["a/2.mp4", "1E5", 0, datetime.timedelta(hours=1), "cut, dice", "test", "variable"],
    ):
        book.active.append(row)
    book.save(tmp_path / "m.xlsx")
    entries = read_manifest(tmp_path / "m.xlsx").entries
    assert entries == read(tmp_path, CLEAN).entries and entries[0].line == 4
    with pytest.raises(TableError, match=r"old\.xlsx: not a readable"):
        read(tmp_path, CLEAN, "old.xlsx")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,label\na.mp4,x", "no header row that names video"),
        pytest.param("video\n" + "a\n" * 2_000_001, "limit of 2,000,000 lines", id="too long"),
        ("video,label\n", "lists no clips"),
        ("video,label\na.mp4,caf\xe9".encode("cp1252"), "not UTF-8"),
        ("video,label\na.mp4,x\na.mp4,y", "line 3: the id 'a.mp4' repeats line 2"),
        ("video,start,stop,label\na,1,2,x\na,1,2,x", "line 3: the id 'a@1-2' repeats line 2"),
        ("video,label\na.mp4,cut,dice", "line 2: 3 cells under 2 columns"),
        ('video,label\na.mp4,"cut\nb.mp4,x', "line 2: a quote is opened"),
        ("video,label,Label\na.mp4,x,y", "more than one column is named 'label'"),
        ("video,start,stop\na.mp4,5,2\nb.mp4,soon,", "(?s)line 2: stop .*line 3: 'soon' is not"),
        ("video;start\na.mp4;1,500", "ambiguous; write 1.500 or 1500"),
        ("video,start\na.mp4,1:75", "not a time"),
        ("video,start\na.mp4," + "9" * 400, "not a time"),
        ("video,split,group\na.mp4,train,g\nb.mp4,val,g", "group 'g' is in train, and in val"),
        ("video,split,start,stop\na,train,0,5\na,test,4,9", "as the overlapping span 4-9"),
        ("video,split,start,stop\na,train,,\na,val,4,9", "as the overlapping span 4-9"),
        ("id,video,label\n1,a.mp4,x\n2,a.mp4,y", "is 'x', and 'y' at line 3"),
        ('video,label,notes\na.mp4,x,"5 in\nb.mp4,y,\nc.avi,x,6 in"', "closed on line 4"),
        ('notes,video\n"dark,a.mp4\nok,b.mp4\nblurred",c.mp4', "closed on line 4"),
        ('video,label,notes\na.mp4,x,"5 in\nframes,y,the end"', "closed on line 3"),
        ('video,notes\nday1,"dark\nday2,blurred"', "closed on line 3"),
        ("video,label\na.mp4,Cut\nb.mp4,cut", "differ only in case"),
        ("video,label\na.mp4,cut|dice", "only 'labels'"),
        ("video,label,labels\na.mp4,x,y", "different tasks"),
        ("video,verb\na.mp4,cut", "go together"),
        ("video,split\na.mp4,train\nb.mp4,", "line 3: has no split"),
        ("video,split\na.mp4,holdout", "none of train, val, test"),
        ("video,split,group\na.mp4,train,g\nb.mp4,test,g", "group 'g' is in train, and in test"),
        ("id,video,split\n1,a.mp4,val\n2,./a.mp4,test", r"a\.mp4 is in val, and in test"),
    ],
)
def test_mistakes_are_named_with_file_and_line(tmp_path, text, message):
    with pytest.raises(TableError, match=message) as error:
        read(tmp_path, text)
    assert "m.csv" in str(error.value)


def test_stage_one_ignores_labels_and_splits(tmp_path):
    (tmp_path / "m.csv").write_text("video,label,split,start\na.mp4,Cut,x,\nb.mp4,cut,,1:00")
    assert [clip.id for clip in read_clips(tmp_path / "m.csv")] == ["a.mp4", "b.mp4@60-"]


def test_a_table_of_events_may_hold_points_scores_and_one_span_twice(tmp_path):
    (tmp_path / "m.classes.csv").write_text("name\nknock\nwalk\ntalk\n")
    rows = "a,0,0,knock,0\na,1,5,walk,0.5\na,1,5,talk,good\na,7,,Unannotated,"
    manifest = read(tmp_path, f"video,start,stop,label,score\n{rows}")
    assert [e.clip.is_point for e in manifest.entries] == [True, False, False, False]
    assert [e.score for e in manifest.entries] == [0, 0.5, None, None]
    assert [e.is_unannotated for e in manifest.entries] == [False, False, False, True]
    assert [clip.id for clip in read_clips(tmp_path / "m.csv")] == ["a@0-0", "a@1-5", "a@7-"]
    write_manifest(manifest, tmp_path / "again.csv")
    assert read_manifest(tmp_path / "again.csv").entries == manifest.entries


def test_the_main_noun_comes_first(tmp_path):
    (entry,) = read(tmp_path, "video,verb,noun,nouns\na.mp4,put,lid,pan | lid").entries
    assert (entry.verb, entry.nouns) == ("put", ("lid", "pan"))


def test_a_class_list_fixes_the_order_and_catches_typing_mistakes(tmp_path):
    (tmp_path / "m.classes.csv").write_text("name\nz\nunused\na\n")
    assert read(tmp_path, "video,label\n1.mp4,a").classes.names("label") == ["z", "unused", "a"]
    with pytest.raises(TableError, match="'b' is not in the class list"):
        read(tmp_path, "video,label\n1.mp4,b")


def test_a_folder_is_a_manifest(tmp_path, caplog):
    for name in ("tea/A.MP4", "tea/deep/b.mov", "tea/._A.MP4", "tea/notes.txt", ".trash/c.mp4"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "tea/loop").symlink_to(tmp_path)
    caplog.set_level("INFO", "longact")
    found = [(entry.clip.id, entry.labels) for entry in read_manifest(tmp_path).entries]
    assert found == [("tea/A.MP4", ("tea",)), ("tea/deep/b.mov", ("tea",))]
    assert "tea/notes.txt" in caplog.text


def test_odd_names_in_a_folder_survive_being_written(tmp_path):
    odd = ["carriage\rreturn/a\r.mp4", "line\nfeed/a\\b.mp4", os.fsdecode(b"caf\xe9/\xff%20.mp4")]
    for name in (" spaced / a.mp4", "this|that/=b.mp4", "file:x/a.mp4", *odd):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).touch()
    write_manifest(found := read_manifest(tmp_path), tmp_path / "m.csv")
    assert read_manifest(tmp_path / "m.csv").entries == found.entries


NAMES = st.text("aé字 ,;\"'=+-@\t0", min_size=1, max_size=6).filter(lambda s: s == s.strip())


@given(
    st.dictionaries(
        NAMES,
        st.tuples(NAMES, st.lists(NAMES, unique=True, max_size=3), st.integers(0, 10**7)),
        min_size=1,
        max_size=5,
    )
)
def test_what_is_written_reads_back_and_holds_no_formula(tmp_path_factory, rows):
    folder = tmp_path_factory.mktemp("round-trip")
    entries = [
        Entry(Clip(id_, folder / f"{video}.mp4", ms / 1000, (ms + 1) / 1000), tuple(labels))
        for id_, (video, labels, ms) in rows.items()
    ]
    write_manifest(Manifest(folder, entries, "multi-label"), folder / "m.csv")
    assert read_manifest(folder / "m.csv").entries == entries
    with (folder / "m.csv").open(encoding="utf-8") as file:
        assert not any(cell.startswith(tuple("=+-@")) for row in csv.reader(file) for cell in row)


def test_an_edited_manifest_is_not_overwritten(tmp_path, longact):
    (tmp_path / "a.mp4").touch()
    longact("manifest", tmp_path, tmp_path / "m.csv")
    longact("manifest", tmp_path, tmp_path / "m.csv")
    (tmp_path / "m.csv").write_text("video,label\na.mp4,hours of work")
    assert "--replace" in longact("manifest", tmp_path, tmp_path / "m.csv", status=1).stderr
    assert "hours of work" in (tmp_path / "m.csv").read_text()


def split(entries):
    return with_splits(Manifest(Path(), entries, "single-label")).entries


def labelled(labels):
    return [Entry(Clip(str(n), Path(f"{n}.mp4")), (label,)) for n, label in enumerate(labels)]


def test_splits_are_stratified_and_do_not_depend_on_row_order():
    entries = labelled("a" * 100 + "b" * 25 + "c")
    counts = Counter((entry.labels[0], entry.split) for entry in split(entries))
    assert counts == {
        **{("a", "train"): 64, ("a", "val"): 16, ("a", "test"): 20},
        **{("b", "train"): 16, ("b", "val"): 4, ("b", "test"): 5, ("c", "train"): 1},
    }
    assert split(entries[::-1]) == split(entries)[::-1]


@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from("012345678")), min_size=1))
def test_groups_stay_together_and_every_class_stays_in_train(rows):
    labels = [label for label, _ in rows]
    entries = split([replace(e, group=g) for e, (_, g) in zip(labelled(labels), rows, strict=True)])
    assert len({(e.group, e.split) for e in entries}) == len({e.group for e in entries})
    assert {e.labels[0] for e in entries if e.split == "train"} == set(labels)


def test_spans_of_a_video_stay_together_as_far_as_they_can():
    def spans(videos):
        return split(
            [
                Entry(Clip(f"{v}-{s}-{e}", Path(f"{v}.mp4"), 10 * s + e, 10 * s + e + 5), ("a",))
                for v in range(videos)
                for s in range(10)
                for e in (0, 2)
            ]
        )

    assert len({(e.clip.video, e.split) for e in spans(10)}) == 10
    one_video = spans(1)
    assert len({(e.clip.start_seconds // 10, e.split) for e in one_video}) == 10
    assert {e.split for e in one_video} == {"train", "val", "test"}
