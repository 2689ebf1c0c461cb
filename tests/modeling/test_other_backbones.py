"""Either neck on a timm backbone, from a YAML config and from the LazyConfig in the docs."""

import re

import pytest
import safetensors.torch
import timm
import torch
from detectron2.config import LazyConfig, instantiate
from detectron2.utils.events import EventStorage

from benchmarks.networks import make_batch
from c_afbifpn.engine.solver import build_optimizer
from c_afbifpn.errors import UserError
from c_afbifpn.modeling.build import build_detector
from c_afbifpn.weights import load_weights, read_weights

from ..support import C_AFBIFPN, RETINAGATE, ROOT, small_config


@pytest.mark.parametrize("config", [C_AFBIFPN, RETINAGATE])
@pytest.mark.parametrize("name", ["efficientnet_b0", "convnext_atto", "resnet18"])
def test_timms_own_file_gives_timms_own_maps(config, name, tmp_path):
    original = timm.create_model(name).eval()
    safetensors.torch.save_file(original.state_dict(), path := tmp_path / "model.safetensors")
    cfg = small_config(config, "MODEL.TIMM", name, "MODEL.RETINAGATE.SE", False)
    model = build_detector(cfg)
    load_weights(model, cfg, read_weights(path), whole=False)
    images = torch.randn(1, 3, 64, 96)
    maps = model.train().backbone.bottom_up(images)  # Its norms are frozen.
    expected = original.forward_intermediates(images, len(maps), intermediates_only=True)
    torch.testing.assert_close(list(maps.values()), expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", ["efficientnet_b0", "convnext_atto"])
def test_se_blocks_join_timms_stages_and_learn_at_the_full_rate(name):
    cfg = small_config(RETINAGATE, "MODEL.TIMM", name, "MODEL.RESNETS.NORM", "BN")
    model = build_detector(cfg)
    with EventStorage():
        sum(model(make_batch(cfg, 64, 96, 2)).values()).backward()
    assert all(parameter.grad is not None for parameter in model.parameters())
    rate = {p: g["lr"] for g in build_optimizer(cfg, model).param_groups for p in g["params"]}
    own = model.backbone.bottom_up.timm.named_parameters()
    fast = {key for key, parameter in own if rate[parameter] == cfg.SOLVER.BASE_LR}
    assert len(fast) == 3 * 4
    assert not fast & set(timm.create_model(name).state_dict())


def test_a_wrong_name_or_file_is_refused(tmp_path):
    with pytest.raises(UserError, match="no model 'efficientnet'"):
        build_detector(small_config(RETINAGATE, "MODEL.TIMM", "efficientnet"))
    state = timm.create_model("convnext_atto").state_dict()
    safetensors.torch.save_file(state, path := tmp_path / "model.safetensors")
    cfg = small_config(RETINAGATE, "MODEL.TIMM", "efficientnet_b0")
    with pytest.raises(UserError, match="does not fit timm's efficientnet_b0"):
        load_weights(build_detector(cfg), cfg, read_weights(path), whole=False)


@pytest.mark.parametrize("example", [0, 1])
def test_the_lazy_configs_in_the_docs_train(example, tmp_path):
    page = (ROOT / "docs/networks.md").read_text(encoding="utf-8")
    text = re.findall(r"```python\n(from detectron2.*?)```", page, re.S)[example]
    (path := tmp_path / "lazy.py").write_text(text.replace("pretrained=True", "pretrained=False"))
    model = instantiate(LazyConfig.load(str(path)).model)
    with EventStorage():
        sum(model(make_batch(small_config(C_AFBIFPN), 64, 96, 2)).values()).backward()
    assert next(model.backbone.bottom_up.parameters()).grad.any()
