"""The files in a zip of AIS, unpacked a piece at a time."""

import zipfile
from collections.abc import Iterator
from itertools import chain, islice, repeat, takewhile
from pathlib import Path, PurePosixPath
from typing import Any

from ..errors import UserError
from ..prefetch import prefetch

BLOCK_BYTES, PIECE_BLOCKS = 256 << 10, 512


def pieces(path: Path, scratch: Path) -> Iterator[tuple[str, Path, Path]]:
    """A name for messages, a file to read, and the file that starts with its header."""
    if path.suffix.lower() != ".zip":
        yield str(path), path, path
        return
    with zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if _is_data(PurePosixPath(name))]
        if not members:
            raise UserError(f"{path} holds no .csv, .parquet or .nmea file. Give a file of AIS.")
        for member in members:
            head, unpacked = None, _unpack(archive, member, scratch)
            # The next piece is unpacked while this one is read.
            for piece in takewhile(bool, prefetch(_next_piece, repeat(unpacked))):
                head = head or piece
                yield f"{path} ({member})", piece, head
                if piece != head:
                    piece.unlink()


def _next_piece(unpacked: Iterator[Path]) -> Any:
    return next(unpacked, None)


def _is_data(member: PurePosixPath) -> bool:
    suffixes = (".csv", ".tsv", ".parquet", ".nmea", ".nm4", ".ais", ".log", ".txt")
    aside = member.name.lower().startswith((".", "readme", "licen")) or "__MACOSX" in member.parts
    return member.suffix.lower() in suffixes and not aside


def _unpack(archive: zipfile.ZipFile, member: str, scratch: Path) -> Iterator[Path]:
    """Text in pieces of whole lines, so that a day takes little room."""
    suffix = PurePosixPath(member).suffix.lower()
    if suffix == ".parquet":
        yield Path(archive.extract(member, scratch))
        return
    with archive.open(member) as file:
        blocks = iter(lambda: file.read(BLOCK_BYTES), b"")
        for number, first in enumerate(blocks):
            with (piece := scratch / f"{number}.txt").open("wb") as part:
                part.writelines(chain([first], islice(blocks, PIECE_BLOCKS - 1)))
                part.write(file.readline(1 << 16))
            yield piece
