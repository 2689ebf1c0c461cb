"""Turns the name of some weights into a local file."""

import hashlib
import logging
import os
import shutil
from http.client import HTTPException
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import urlopen

from ..atomic import replacing
from ..config_text import CONFIGS, zoo_config
from ..errors import UserError

TRAINED = Path(__file__).parents[1] / "trained"
ZOO_PREFIX = "c_afbifpn://"
_DETECTRON2_URL = "https://dl.fbaipublicfiles.com/detectron2/"
_OFFLINE = "Check the name and the network, or download the file elsewhere and give its path."


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "c_afbifpn")


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:24]


def shipped_weights(config: str) -> str:
    """The name of the trained weights of one of the project's configs."""
    path = zoo_config(config)
    name = f"{path.stem}.safetensors"
    if not path.resolve().is_relative_to(CONFIGS.resolve()) or not (TRAINED / name).is_file():
        raise UserError(
            f"No trained weights ship for {config}. Train them with "
            f"`python train_net.py --config-file {config}`, which writes model.safetensors."
        )
    return ZOO_PREFIX + name


def fetch(source: str) -> Path:
    """`source` is a path, or starts with https://, hf://, detectron2:// or c_afbifpn://."""
    if source.startswith("hf://"):
        return _from_hub(source)
    if source.startswith(("https://", "detectron2://")):
        return _download(source.replace("detectron2://", _DETECTRON2_URL, 1))
    if source.startswith("http://"):
        raise UserError(f"{source} is not encrypted. Use https, or download it and give its path.")
    shipped = source.startswith(ZOO_PREFIX)
    path = TRAINED / source.removeprefix(ZOO_PREFIX) if shipped else Path(source).expanduser()
    if not path.is_file():
        raise UserError(f"There is no weights file {source}.")
    return path


def _from_hub(source: str) -> Path:
    import huggingface_hub  # Only here, because it slows the start of every command.

    parts = source.removeprefix("hf://").split("/", 2)
    if len(parts) < 3:
        raise UserError(f"{source} does not have the form hf://owner/repo/file.")
    repo, name = "/".join(parts[:2]), parts[2]
    huggingface_hub.logging.set_verbosity(logging.ERROR)
    try:
        # The client retries a dead network for half a minute, and this probe does not.
        huggingface_hub.get_hf_file_metadata(huggingface_hub.hf_hub_url(repo, name), timeout=5)
        return Path(huggingface_hub.hf_hub_download(repo, name))
    except Exception as error:  # Its errors share no base class.
        if isinstance(cached := huggingface_hub.try_to_load_from_cache(repo, name), str):
            return Path(cached)
        reason = str(error).strip().partition("\n")[0]
        raise UserError(f"Could not download {source} ({reason}). {_OFFLINE}") from None


def _download(url: str) -> Path:
    key = hashlib.sha256(url.encode()).hexdigest()[:24]
    path = cache_folder() / "downloads" / (key + Path(urlsplit(url).path).suffix)
    if not path.is_file():
        try:
            with (
                urlopen(url, timeout=10) as reply,
                replacing(path) as part,
                part.open("wb") as file,
            ):
                shutil.copyfileobj(reply, file)
                if reply.length:
                    raise HTTPException("the download was cut short")
        except (OSError, HTTPException) as error:
            shown = url.partition("?")[0]  # A query may hold a token.
            raise UserError(f"Could not download {shown} ({error}). {_OFFLINE}") from None
    return path
