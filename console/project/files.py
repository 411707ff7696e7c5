"""Text and JSON as people hand them over."""

import re
from pathlib import Path
from typing import Any, BinaryIO, Final

from pausepoint.console.project.errors import SettingsError
from pausepoint.console.review.errors import RequestError
from pausepoint.console.review.values import parse_json

MAX_TEXT_BYTES: Final = 64 * 1024 * 1024


def read_file(path: Path) -> str:
    try:
        with path.open("rb") as stream:
            return read_stream(stream, str(path))
    except OSError as error:
        raise SettingsError(f"Cannot read {path}: {error.strerror}.") from None


def read_stream(stream: BinaryIO, name: str) -> str:
    """UTF-8 text, without a byte order mark, whose lines end in a plain newline."""
    data = stream.read(MAX_TEXT_BYTES + 1)
    if len(data) > MAX_TEXT_BYTES:
        raise SettingsError(f"{name} is over the limit of {MAX_TEXT_BYTES >> 20} MB.")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise SettingsError(f"{name} is not UTF-8 text. Save it as UTF-8.") from None
    if "\0" in text:
        raise SettingsError(f"{name} is not UTF-8 text: it holds a NUL, as UTF-16 and binaries do.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_json(text: str, name: str) -> Any:
    """JSON, with errors that say where it came from."""
    if not text.strip():
        raise SettingsError(f"{name} is empty, and should be JSON.")
    try:
        return parse_json(text)
    except RequestError as error:
        raise SettingsError(re.sub("^That( JSON)?", lambda _: name, str(error))) from None
