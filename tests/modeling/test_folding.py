import copy

import pytest
import torch

from c_afbifpn.engine.folding import fold_for_inference
from c_afbifpn.modeling.build import build_detector, is_dense

from ..support import C_AFBIFPN, EXTRA_MAP, RETINAGATE, small_config

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
GROUPS = ["MODEL.RESNETS.NORM", "GN", "MODEL.AFBIFPN.NORM", "GN", "MODEL.RETINANET.NORM", "GN"]


def outputs(cfg, model, images):
    maps = model.backbone(images)
    if is_dense(cfg):
        return model.head([maps[name] for name in model.head_in_features])
    return maps


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        (C_AFBIFPN, []),
        (C_AFBIFPN, ["MODEL.RESNETS.DEPTH", 50]),
        (C_AFBIFPN, GROUPS),
        (C_AFBIFPN, ["MODEL.RESNETS.NORM", ""]),
        (RETINAGATE, ["MODEL.RESNETS.NORM", "BN"]),
        (RETINAGATE, ["MODEL.RETINANET.NORM", ""]),
        (RETINAGATE, GROUPS),
        (EXTRA_MAP, []),
    ],
)
@torch.no_grad()
def test_a_folded_model_gives_the_same_maps(name, options, device, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    cfg = small_config(name, *options)
    if cfg.MODEL.RESNETS.DEPTH == 50:
        cfg.MODEL.RESNETS.RES2_OUT_CHANNELS = 256
    model = build_detector(cfg).eval()
    for key, tensor in model.state_dict().items():
        if tensor.ndim == 1:  # Norms start as the identity, which would hide a wrong fold.
            tensor.uniform_(0.5, 1) if key.endswith(("var", "weight")) else tensor.normal_(0, 0.1)
    folded, images = copy.deepcopy(model).to(device), torch.randn(2, 3, 96, 128)
    fold_for_inference(folded)
    torch.testing.assert_close(
        outputs(cfg, folded, images.to(device)),
        outputs(cfg, model, images),
        rtol=1e-3,
        atol=1e-3,
        check_device=False,
    )
