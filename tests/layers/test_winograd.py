import copy

import pytest
import torch
from detectron2.modeling import build_model
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

from c_afbifpn.config_file import load_config
from c_afbifpn.layers import ConvNorm, winograd
from c_afbifpn.modeling.build import build_detector
from c_afbifpn.modeling.stock_convolutions import speed_up_convolutions

sides = st.integers(1, 13)


@pytest.fixture
def calls(monkeypatch):
    """Every convolution that fits takes Winograd's way, on any CPU, and is listed."""
    weights, convolve = [], winograd.convolve
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    for limit in ("MIN_CHANNELS_TO_TRAIN", "MIN_CHANNELS_TO_INFER", "MIN_CELLS"):
        monkeypatch.setattr(winograd, limit, 1)
    monkeypatch.setattr(winograd, "convolve", lambda *x: weights.append(x[1]) or convolve(*x))
    return weights


@given(st.integers(1, 3), sides, sides, sides, sides, st.booleans(), st.sets(st.integers(0, 2)))
def test_values_and_gradients_equal_pytorchs(count, ins, outs, height, width, last, fixed):
    layout = torch.channels_last if last else torch.contiguous_format
    maps = torch.randn(count, ins, height, width), torch.randn(outs, ins, 3, 3)
    inputs = [*(x.contiguous(memory_format=layout) for x in maps), torch.randn(outs)]
    learning = [x.requires_grad_() for i, x in enumerate(inputs) if i not in fixed]
    results = []
    for y in (winograd.convolve(*inputs), F.conv2d(*(x.double() for x in inputs), padding=1)):
        y = y.mul_(0.5).float()  # in place, as a ReLU works
        results.append([y, *(torch.autograd.grad(y.sin().sum(), learning) if learning else ())])
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"padding": 0},
        {"padding_mode": "reflect"},
        {"stride": (1, 2)},
        {"dilation": 2},
        {"groups": 2},
        {"kernel_size": (3, 1)},
    ],
)
def test_only_a_plain_convolution_is_taken_over(change, calls):
    stock = nn.Conv2d(4, 6, **{"kernel_size": 3, "padding": 1} | change)
    speed_up_convolutions(ours := copy.deepcopy(stock))
    x = torch.randn(2, 4, 9, 7)
    torch.testing.assert_close(ours(x), stock(x), rtol=0, atol=1e-4)
    assert len(calls) == (not change)


def test_traced_and_low_precision_convolutions_stay_pytorchs(calls):
    layer, x = ConvNorm(4, 4, 3), torch.randn(1, 4, 8, 8)
    torch.jit.trace(layer, x, check_trace=False)
    with torch.autocast("cpu", torch.bfloat16):
        assert layer(x).dtype == torch.bfloat16
    assert not calls
    layer(x)
    assert len(calls) == 1


def test_a_stock_backbone_and_head_give_what_they_gave(calls):
    options = ["MODEL.DEVICE", "cpu", "MODEL.WEIGHTS", "", "MODEL.RESNETS.DEPTH", 18]
    options += ["MODEL.RESNETS.RES2_OUT_CHANNELS", 64, "MODEL.FPN.OUT_CHANNELS", 16]
    cfg = load_config("SSDD/faster_rcnn_R_50_FPN.yaml", options)
    ours, stock, x = build_detector(cfg).eval(), build_model(cfg).eval(), torch.randn(1, 3, 64, 96)
    stock.load_state_dict(ours.state_dict())
    results = []
    for model in (ours, stock):
        pyramid = list(model.backbone(x).values())
        results.append([pyramid, model.proposal_generator.rpn_head(pyramid)])
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-3)
    assert len(calls) == 13 + 4 + 5  # the ResNet, the FPN, and the RPN on each level
