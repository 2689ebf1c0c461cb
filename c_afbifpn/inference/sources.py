"""Turns the name of some weights into a local file."""

import hashlib
import logging
import re
import shutil
from base64 import b64encode
from http.client import HTTPException
from pathlib import Path
from urllib.parse import unquote, urlsplit
from urllib.request import Request, urlopen

from ..atomic import replacing
from ..cache import cache_folder
from ..config_text import CONFIGS, zoo_config
from ..errors import UserError
from ..urls import public

TRAINED = Path(__file__).parents[1] / "trained"
ZOO_PREFIX = "c_afbifpn://"
_DETECTRON2_URL = "https://dl.fbaipublicfiles.com/detectron2/"
_OFFLINE = "Check the name and the network, or download the file elsewhere and give its path."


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
        raise UserError(
            f"{public(source)} is not encrypted. Use https, or download it and give its path."
        )
    shipped = source.startswith(ZOO_PREFIX)
    path = TRAINED / source.removeprefix(ZOO_PREFIX) if shipped else Path(source).expanduser()
    if not path.is_file():
        raise UserError(f"There is no weights file {source}.")
    return path


def _from_hub(source: str) -> Path:
    import huggingface_hub  # Only here, because it slows the start of every command.

    # The hub's own form is hf://owner/repo@revision/file. Many put the revision last.
    pinned = re.search(r"@([^/]+)", source)
    revision = unquote(pinned[1]) if pinned else None
    parts = re.sub(r"@[^/]+", "", source, count=1).removeprefix("hf://").split("/", 2)
    if len(parts) < 3:
        raise UserError(f"{source} does not have the form hf://owner/repo/file.")
    repo, name = "/".join(parts[:2]), parts[2]
    huggingface_hub.logging.set_verbosity(logging.ERROR)
    try:
        # The client retries a dead network for half a minute, and this probe does not.
        huggingface_hub.get_hf_file_metadata(
            huggingface_hub.hf_hub_url(repo, name, revision=revision), timeout=5
        )
        return Path(huggingface_hub.hf_hub_download(repo, name, revision=revision))
    except Exception as error:  # Its errors share no base class.
        if isinstance(
            cached := huggingface_hub.try_to_load_from_cache(repo, name, revision=revision), str
        ):
            return Path(cached)
        reason = str(error).strip().partition("\n")[0]
        raise UserError(f"Could not download {source} ({reason}). {_OFFLINE}") from None


def _download(url: str) -> Path:
    key = hashlib.sha256(url.encode()).hexdigest()[:24]
    path = cache_folder() / "downloads" / (key + Path(urlsplit(url).path).suffix)
    if not path.is_file():
        parts = urlsplit(url)
        login, _, host = parts.netloc.rpartition("@")
        request = Request(parts._replace(netloc=host).geturl())
        if login:
            request.add_unredirected_header(
                "Authorization", f"Basic {b64encode(unquote(login).encode()).decode()}"
            )
        try:
            with (
                urlopen(request, timeout=10) as reply,
                replacing(path) as part,
                part.open("wb") as file,
            ):
                shutil.copyfileobj(reply, file)
                if reply.length:
                    raise HTTPException("the download was cut short")
        except (OSError, HTTPException) as error:
            raise UserError(f"Could not download {public(url)} ({error}). {_OFFLINE}") from None
    return path
