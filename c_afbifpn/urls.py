"""A URL may hold a password or a token. These must reach no message, output or file name."""

import re


def is_remote(name: str) -> bool:
    return "://" in name or bool(re.match(r"/vsi(?!zip|tar|gzip|mem)", name))


def public(text: str) -> str:
    """`text` without the user, password, query and fragment of any URL in it."""
    text = re.sub(r"(?<=://)[^/\s]*@", "", text)
    return re.sub(r"((?:://|/vsicurl)[^?#\s]*)[?#][^\s'\"]*", r"\1", text)
