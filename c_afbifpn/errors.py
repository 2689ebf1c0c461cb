"""The one exception for mistakes that a user can fix, and how commands report it."""

import difflib
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from .urls import public


class UserError(ValueError):
    """Bad input. The message names the file or key, and the fix."""


class OutsideAreaError(UserError):
    """A scene misses the area of interest, which among many scenes is no failure."""


class InputWarning(UserWarning):
    """Input that can be used, but is probably not what was meant."""


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the closest known word, or nothing if none is close."""
    close = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {close[0]}?" if close else ""


@contextmanager
def exit_on_error() -> Iterator[None]:
    """End a command with one line and a non-zero status, with no traceback."""
    try:
        yield
    except (UserError, OSError) as error:
        sys.exit(f"error: {public(str(error))}")
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        sys.exit(130)
