"""Writing a table that ends in a score for each class. It can have a hundred million cells."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from stores.files import replacing
from stores.tables import as_csv

DIGITS = 6


def write_score_table(
    path: Path,
    columns: Mapping[str, Iterable[object]],
    classes: Sequence[str],
    scores: NDArray[np.float64],
) -> None:
    """Write the `columns`, and after them the `scores`, which are rows x classes."""
    as_text = cache(repr)  # rounded scores recur, and looking one up is quicker than formatting it
    with (
        replacing(path) as partial,
        partial.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        file.write(as_csv([*columns, *(f"score:{name}" for name in classes)], []))
        for *cells, row in zip(*columns.values(), scores, strict=True):
            numbers = ",".join(map(as_text, row.round(DIGITS).tolist()))
            file.write(as_csv(cells, []).removesuffix("\n") + f",{numbers}\n")
