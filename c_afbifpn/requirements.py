"""Says in one sentence what to install, for the parts that need more than detection does."""

import warnings
from importlib import import_module
from importlib.util import find_spec

from .errors import UserError


class MissingTrainingError(UserError, ImportError):
    pass


def need_pytorch() -> None:
    if find_spec("torch") is None:
        raise MissingTrainingError("This needs PyTorch: run `pip install torch`.")


def need_detectron2(subject: str = "This") -> None:
    if find_spec("detectron2") is None:
        raise MissingTrainingError(
            f"{subject} needs Detectron2, which is not on PyPI: run `make env` in a checkout of "
            "c_afbifpn, or `conda install -c conda-forge detectron2`."
        )
    try:
        # fvcore and Detectron2 script functions as they load, which PyTorch 2.15 warns of.
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            if not hasattr(import_module("torch.jit"), "script"):
                raise MissingTrainingError(
                    f"{subject} needs Detectron2, which cannot load with PyTorch 2.16 or later: "
                    'run `pip install "torch<2.16" torchvision`, and build Detectron2 again.'
                )
            import_module("detectron2.modeling")
    except ModuleNotFoundError as error:
        raise MissingTrainingError(
            f'{subject} needs {error.name}: run `pip install ".[train]"` in our checkout.'
        ) from None
