"""Reading other tools' XML and JSON files, which are not trusted."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from stores.errors import LongactError, TableError, first_line
from stores.tables import read_text

MAX_BYTES = 256 << 20


def read_xml(path: Path) -> Element:
    """The root element. Entities are refused, as they can fill the memory or quote other files."""

    def refuse_entity(name: str, *_: object) -> None:
        raise TableError(f"{path}: declares the XML entity '{name}', which is not allowed")

    _check_size(path)
    parser, tree = expat.ParserCreate(), TreeBuilder()
    parser.EntityDeclHandler = refuse_entity
    parser.StartElementHandler, parser.EndElementHandler = tree.start, tree.end
    parser.CharacterDataHandler = tree.data
    with expecting(path, "XML"), path.open("rb") as file:
        parser.ParseFile(file)
    return tree.close()


def read_json(path: Path) -> Any:
    _check_size(path)
    with expecting(path, "JSON"):
        return json.loads(read_text(path))


@contextmanager
def expecting(where: object, what: str) -> Iterator[None]:
    """Report the errors that a document of another shape causes as a fault of that document."""
    try:
        yield
    except LongactError:
        raise
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
        expat.ExpatError,
    ) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else first_line(error)
        raise TableError(f"{where}: cannot be read as {what} ({cause:.200})") from error


def _check_size(path: Path) -> None:
    if path.stat().st_size > MAX_BYTES:
        raise TableError(f"{path}: is past the limit of {MAX_BYTES >> 20} MiB for annotations")
