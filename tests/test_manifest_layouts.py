"""What a user wrote in a table, or laid out in folders, is honoured or refused."""

import datetime
import tracemalloc

import openpyxl
import pytest

from stores.errors import TableError
from stores.manifest import read_clips, read_manifest


@pytest.fixture
def table(tmp_path):
    def write(text):
        (tmp_path / "m.csv").write_text(text)
        return tmp_path / "m.csv"

    return write


@pytest.mark.parametrize(
    "header",
    [
        "Start (s),End (s),Behaviour",
        "time_start,time_end,class",
        "start,end_sec,behavior",
        "StartTime,EndTime,label",
        "Begin Time [hh:mm:ss],Stop time in seconds,Class",
    ],
)
def test_plain_synonyms(table, header):
    (entry,) = read_manifest(table(f"video,{header}\na.mp4,1.5,0:02,groom")).entries
    assert (entry.clip.span, entry.labels) == ("@1.5-2", ("groom",))


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("start_frame,stop_frame", "30,60"),
        ("start_ms,end_ms", "1500,2000"),
        ("start,end (min)", "0,2"),
        ("start,duration", "5,2"),
        ("start,bis", "1,2"),
        ("onset,offset", "1,2"),
        ("from,to", "1s,2s"),
        ("Anfang,Ende", "1.5,2"),
        ("début,fin", "1,2"),
        ("timestamp", "0:02-0:05"),
        ("frames", "10-50"),
        ("from,to", "2 seconds,5 seconds"),
        ("start,seconds", "20,5"),
        ("start_frame,stop_frame", "10,50\nb.mp4,NA,NA\nc.mp4,NA,NA"),
        ("span", "0:02-0:05\nb.mp4,all"),
        ("t0,t1", "0,2"),
        ("開始,終了", "0:01,0:02"),
        ("first_frame,last_frame", "0,20"),
        ("xmin,xmax", "0.5,2"),
        (",", "1,2"),
        ("when", "0:01-0:02"),
        ("time", "12"),
        ("tc", "00:00:01:12"),
    ],
)
def test_any_other_column_that_may_be_an_edge_is_refused(table, header, cells):
    with pytest.raises(TableError, match="may be part of a span"):
        read_clips(table(f"video,{header}\na.mp4,{cells}"))


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("height,width,duration,frames,frame_rate", "480,640,0:01:30,2700,30"),
        ("subject,age,recorded,start_date", "1,34,14:03,2024-05-01"),
        ("weekend,friend,from,end_state", "1,0,kitchen,open"),
        ("note t0,note t1,vehicle", "1,2,train"),
        ("start_frame,stop_frame", ","),
        ("frame_width,age_in_days,duration_in_s,recorded time", "640,90,12.5,14:03"),
        ("temperature,humidity,cage,mouse", "21,45,1,2"),
    ],
)
def test_other_columns_are_ignored(table, header, cells):
    (entry,) = read_manifest(table(f"video,{header}\na.mp4,{cells}")).entries
    assert (entry.clip.span, entry.split) == ("", "")


def test_start_and_stop_settle_it_and_two_synonyms_do_not(table):
    assert read_clips(table("video,start,stop,end,stop_frame\na,1,2,3,4"))[0].span == "@1-2"
    with pytest.raises(TableError, match="may both be 'stop'"):
        read_clips(table("video,start,end,end_time\na,1,2,3"))


def test_an_empty_column_gives_way_to_its_synonym(table):
    (entry,) = read_manifest(table("video,start,stop,End,split,subset\na,1,,2,,test")).entries
    assert (entry.clip.span, entry.split) == ("@1-2", "test")


def test_a_row_counter_and_the_users_own_phases_are_left_alone(table):
    rows = "0,50,a,habituation,test\n1,60,b,training,training\n2,70,c,test,test"
    entries = read_manifest(table(f",luminance,video,phase,note block\n{rows}")).entries
    assert [(entry.clip.span, entry.split) for entry in entries] == [("", "")] * 3


def test_a_video_named_once_above_its_rows_is_refused_once(table):
    with pytest.raises(TableError, match=r"csv:\n  line 3: names no video, nor do 2 more;[^\n]*$"):
        read_clips(table("video,start,stop\na.mp4,0,1\n,1,2\n,2,3\nb.mp4,0,1\n,1,2"))


@pytest.mark.parametrize("column", ["subset", "set", "Partition"])
def test_split_words_are_the_split(table, column):
    entries = read_manifest(table(f"video,{column}\na,Training\nb,validation\nc,test")).entries
    assert [(e.split, e.subset) for e in entries] == [("train", ""), ("val", ""), ("test", "")]
    with pytest.raises(TableError, match="'holdout' is none of"):
        read_manifest(table(f"video,{column}\na,train\nb,test\nc,holdout"))


def folder_of(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return [(entry.labels, entry.split) for entry in read_manifest(folder).entries]


@pytest.mark.parametrize(
    ("names", "wanted"),
    [
        (("Test/tea/a.mp4", "train/tea/b.mp4"), [(("tea",), "test"), (("tea",), "train")]),
        (("tea/test/a.mp4", "tea/train/b.mp4"), [(("tea",), "test"), (("tea",), "train")]),
        (("test/a.mp4", "train/train/b.mp4"), [((), "test"), (("train",), "train")]),
        (("test_set/a/a.mp4", "train_set/a/b.mp4"), [(("a",), "test"), (("a",), "train")]),
        (("bus/a.mp4", "train/b.mp4"), [(("bus",), ""), (("train",), "")]),
    ],
)
def test_folders_that_are_splits(tmp_path, names, wanted):
    assert folder_of(tmp_path, *names) == wanted


def test_a_folder_beside_the_splits_is_refused(tmp_path):
    with pytest.raises(TableError, match=r"extra/tea/c\.mp4: is in no folder of train"):
        folder_of(tmp_path, "train/tea/a.mp4", "test/tea/b.mp4", "extra/tea/c.mp4")
    assert len(read_clips(tmp_path)) == 3
    with pytest.raises(TableError, match=r"eval/tea/b\.mp4: is in no folder of train"):
        folder_of(tmp_path / "other", "train/tea/a.mp4", "eval/tea/b.mp4")


def workbook(path, rows, change=lambda sheet: None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    change(book.active)
    book.save(path)
    return path


@pytest.mark.parametrize(
    ("number_format", "start", "span"),
    [
        ("h:mm", datetime.time(0, 0, 1), None),  # Excel's form of what was typed as 0:02
        ("hh:mm:ss", 0, None),  # LibreOffice's
        ("hh:mm:ss", datetime.time(0, 0, 1), "@1-120"),
    ],
)
def test_a_cell_that_may_have_been_typed_as_minutes_and_seconds(
    tmp_path, number_format, start, span
):
    rows = [["video", "start", "stop"], ["a.mp4", start, datetime.time(0, 2)]]
    path = workbook(
        tmp_path / "m.xlsx", rows, lambda s: setattr(s["C2"], "number_format", number_format)
    )
    if span:
        assert read_clips(path)[0].span == span
    else:
        with pytest.raises(TableError, match="line 2: the time 0:02 is ambiguous"):
            read_clips(path)


def test_merged_cells_hold_for_each_of_their_rows(tmp_path):
    rows = [["video", "group", "start"], ["a.mp4", "p1", 0], [None, None, 5], ["b.mp4", None, 0]]
    path = workbook(tmp_path / "m.xlsx", rows, lambda s: [*map(s.merge_cells, ["A2:A3", "B2:B4"])])
    found = [(entry.clip.id, entry.group) for entry in read_manifest(path).entries]
    assert found == [("a.mp4", "p1"), ("a.mp4@5-", "p1"), ("b.mp4", "p1")]


def test_a_formula_without_a_result_is_not_an_empty_cell(tmp_path):
    path = workbook(tmp_path / "m.xlsx", [["video", "start", "stop"], ["a.mp4", 2, "=B2+3"]])
    with pytest.raises(TableError, match="the formula in C2 has never been calculated"):
        read_clips(path)


def test_a_stray_cell_far_away_costs_no_memory(tmp_path):
    path = workbook(tmp_path / "m.xlsx", [["video"], ["a.mp4"]], lambda s: s.cell(1048576, 26, " "))
    tracemalloc.start()
    try:
        assert [clip.id for clip in read_clips(path)] == ["a.mp4"]
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()
