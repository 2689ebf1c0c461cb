"""Which bands of a file hold backscatter, and in what units they say it is."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from ..errors import UserError

_NOT_BACKSCATTER = (
    r"angles?|incidence|inc|lia|mask|datamask|dem|elevation|height|layover|shadow|alpha|quality"
    r"|noise|lat(itude)?|lon(gitude)?|ratio"
)
_UNIT_WORDS = {"db": r"db|decibels?", "power": r"power|intensity", "amplitude": r"amplitude"}


def _says(text: str, pattern: str) -> bool:
    return bool(re.search(rf"(?<![a-z])({pattern})(?![a-z])", text, re.IGNORECASE))


def stated_units(text: str) -> str:
    return next((units for units, words in _UNIT_WORDS.items() if _says(text, words)), "auto")


def named_band(names: Sequence[str], band: int | str, source: str) -> int:
    """The position of a band given by its number from 1, or by a word of its name."""
    found = [i for i, name in enumerate(names) if _says(name, re.escape(str(band)))]
    found = [int(band) - 1] if str(band).isdecimal() else found
    if not found or not 0 <= found[0] < len(names):
        choices = ", ".join(f"{i} {name}".strip() for i, name in enumerate(names, 1))
        raise UserError(f"{source} has no band {band}. Its bands are: {choices}.")
    return found[0]


def backscatter_bands(names: Sequence[str], sample: Callable[[int], np.ndarray]) -> list[int]:
    """A co-polarised band or else the first, and then its cross-polarised partner if it has one.

    Args:
        sample: gives (h, w) pixels of a band. One with no speckle is passed over.
    """
    bands = list(range(len(names)))
    for plausible in (
        lambda i: _speckled(sample(i)),
        lambda i: not _says(names[i], _NOT_BACKSCATTER),
    ):
        if len(bands) > 1:
            bands = list(filter(plausible, bands)) or bands
    like, cross = ([i for i in bands if _says(names[i], words)] for words in ("vv|hh", "vh|hv"))
    return list(dict.fromkeys(like[:1] + cross[:1])) if like else bands[:1]


def _speckled(pixels: np.ndarray) -> bool:
    """Whether a row zigzags. Angles and heights change smoothly, and masks seldom."""
    values = np.ma.filled(
        np.ma.asarray(np.abs(pixels) if np.iscomplexobj(pixels) else pixels).astype(float), np.nan
    )
    with np.errstate(invalid="ignore"):
        steps = np.diff(values[:, ::2], axis=1)
        turns = steps[:, 1:] * steps[:, :-1]
    data = np.isfinite(turns) & (values[:, 2::2][:, : turns.shape[1]] != 0)
    return bool((turns[data] < 0).sum() > 0.15 * data.sum())
