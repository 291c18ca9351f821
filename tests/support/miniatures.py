"""Tiny made-up data sets in the real ones' folder layouts and table forms."""

import itertools

from stores.tables import write_table
from tests.support.videos import draw_video


def make_breakfast(folder):
    views = (("cam01", ""), ("stereo", "_ch0"))
    people = ("P03", "P04", "P20", "P30", "P47", "P48")
    for seed, (person, (camera, channel), activity) in enumerate(
        itertools.product(people, views, ("coffee", "tea"))
    ):
        video = draw_video(
            folder / person / camera / f"{person}_{activity}{channel}.avi", 24, seed, codec="mpeg4"
        )
        video.with_suffix(".txt").write_text(
            f"1-10 SIL \r\n11-24 pour_{activity} \r\n25-24 empty\r\n"
        )
    return folder


def make_charades(folder):
    header = (
        "id,subject,scene,quality,relevance,verified,script,objects,descriptions,actions,length"
    )
    ids = ["07E49", "00607", "150E6", *(f"AB{n:03}" for n in range(11))]
    rows = []
    for n, id_ in enumerate(ids):
        draw_video(folder / f"Charades_v1_480/{id_}.mp4", 24, n)
        actions = "" if n == 2 else f"c00{n % 2} 0.0 1.5;c156 0.50 9.00"
        rows.append(
            [id_, "HR43", "Kitchen", "", 7, "Yes", "A, then B.", "cup;door", "x;y", actions, 0.96]
        )
    for split, part in {"train": rows[:10], "test": rows[10:]}.items():
        write_table(folder / f"Charades/Charades_v1_{split}.csv", header.split(","), part)
    names = "".join(f"c{n:03} Doing thing {n}\n" for n in range(157))
    (folder / "Charades/Charades_v1_classes.txt").write_text(names)
    return folder


def make_epic(folder):
    """Both editions' tables, for the same videos."""
    verbs = ["open", "close", *(f"verb{n}" for n in range(2, 125))]
    nouns = ["door", "jar", *(f"noun{n}" for n in range(2, 352))]
    labelled = [f"P01_{n:02}" for n in range(1, 8)] + ["P26_01", "P26_02"]
    for seed, video in enumerate([*labelled, "P01_11", "P09_01"]):
        draw_video(folder / f"videos/{video[:3]}/{video}.MP4", 50, seed)
    uids = itertools.count()

    def table(name, id_column, videos, with_labels=True):
        columns = [id_column, "participant_id", "video_id", "start_timestamp", "stop_timestamp"]
        columns += ["verb_class", "noun_class", "all_noun_classes"] * with_labels
        rows = [
            [
                next(uids),
                video[:3],
                video,
                f"00:00:00.{3 * n}0",
                f"00:00:01.{2 * n}0",
                n % 2,
                noun,
                f"[{noun}, 5]",
            ][: len(columns)]
            for place, video in enumerate(videos)
            for n in range(2)
            for noun in [place % 2]
        ]
        write(name, columns, rows)

    def write(name, columns, rows):
        write_table(folder / f"annotations/EPIC_{name}.csv", columns, rows)

    table("train_action_labels", "uid", labelled)
    table("test_s1_timestamps", "uid", ["P01_11"], with_labels=False)
    table("test_s2_timestamps", "uid", ["P09_01"], with_labels=False)
    write("many_shot_actions", ["verb_class", "noun_class"], [(0, 0), (1, 0)])
    table("100_train", "narration_id", labelled[:6])
    table("100_validation", "narration_id", labelled[6:])
    table("100_test_timestamps", "narration_id", ["P01_11", "P09_01"], with_labels=False)
    write("100_unseen_participant_ids_validation", ["participant_id"], [["P26"]])
    write("100_unseen_participant_ids_test", ["participant_id"], [["P09"]])
    for kind, keys, count_in_100 in (("verb", verbs, 97), ("noun", nouns, 300)):
        write(f"{kind}_classes", [f"{kind}_id", "class_key"], enumerate(keys))
        write(f"many_shot_{kind}s", [f"{kind}_class"], [[1], [0]])
        write(f"100_{kind}_classes", ["id", "key"], enumerate(keys[:count_in_100]))
        write(f"100_tail_{kind}s", [kind], [[1]])
    return folder
