"""File names that are safe on every system, made from users' ids, labels and paths."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePosixPath

from stores.clips import Clip
from stores.video_files import VIDEO_SUFFIXES

MAX_NAME_BYTES = 200


def safe_stems(names: Sequence[str], identities: Sequence[str] | None = None) -> list[str]:
    """A unique stem for each name, without dots, as MS-TCN cuts names there.

    Names that would collide get a hash of their identity, which by default is the name itself.
    """
    stems = []
    for name in names:
        path = PurePosixPath(name)
        stem = name.removesuffix(path.suffix) if path.suffix.lower() in VIDEO_SUFFIXES else name
        stems.append(
            re.sub(r"[^\w@-]", "_", stem).encode()[:MAX_NAME_BYTES].decode(errors="ignore")
        )
    uses = Counter(stem.casefold() for stem in stems)
    # No stem holds a "+", so a name with a hash added cannot collide with another.
    return [
        stem
        if uses[stem.casefold()] == 1
        else f"{stem}+{hashlib.sha256(os.fsencode(identity)).hexdigest()[:12]}"
        for identity, stem in zip(identities or names, stems, strict=True)
    ]


def recording_stems(recordings: Sequence[Clip]) -> list[str]:
    """A stem for each of several distinct videos or regions, from its path below their folder."""
    folder = os.path.commonpath([clip.video.parent for clip in recordings])
    paths = [os.path.relpath(clip.video, folder) for clip in recordings]
    identities = [path + clip.extent for path, clip in zip(paths, recordings, strict=True)]
    return safe_stems(paths, identities)
