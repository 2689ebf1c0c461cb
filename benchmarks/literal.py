"""The networks as the papers' equations read, on the obvious operators.

Each function takes its weights from one of our modules and shares no code with it. The tests hold
the modules to these functions, and the benchmark times whole models built from them.
"""

import math
from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.layers import Conv2d
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import deform_conv2d

from c_afbifpn import layers
from c_afbifpn.modeling.stock_convolutions import WinogradConv2d


def conv(m: Any, x: Tensor) -> Tensor:
    y = F.conv2d(x, m.weight, m.bias, m.stride, m.padding, m.dilation, m.groups)
    return y if m.norm is None else m.norm(y)


def deform(m: Any, x: Tensor) -> Tensor:
    x, offset = (t.to(m.weight.dtype) for t in (x, conv(m.offset, x)))
    with torch.autocast(x.device.type, enabled=False):  # The operator has no bfloat16 form.
        y = deform_conv2d(x, offset, m.weight, m.bias, padding=(1, 1))
    return y if m.norm is None else m.norm(y)


def cfe(m: Any, x: Tensor) -> Tensor:
    """Eq. 1-4. A batch norm treats channels apart, so one serves the four 1x1 convolutions."""
    y = torch.cat([F.conv2d(x, weight) for weight in m.reduce.weight.split(m.widths)], dim=1)
    y = y + m.reduce.bias.view(-1, 1, 1) if m.reduce.norm is None else m.reduce.norm(y)
    *starts, shortcut = y.split(m.widths, dim=1)
    outputs = [
        last(branch[4], conv(branch[2], conv(branch[0], start.relu()).relu()).relu())
        for start, branch, last in zip(starts, m.branches, (conv, conv, deform), strict=True)
    ]
    return torch.cat(outputs, dim=1) + shortcut


def attention(m: Any, x: Tensor) -> Tensor:
    """Eq. 5-10. `members` lists the cells of each region, and `real` which of them exist."""
    n, c, h, w = x.shape
    high, wide = (
        math.ceil(side / m.num_regions) if m.num_regions else m.region_size for side in (h, w)
    )
    grid = torch.arange(h * w, device=x.device).view(h, w)
    grid = F.pad(grid, (0, -w % wide, 0, -h % high), value=-1)
    members = grid.unfold(0, high, high).unfold(1, wide, wide).reshape(-1, high * wide)
    real = members >= 0
    cells = x.flatten(2).transpose(1, 2)
    cells = cells if m.norm is None else m.norm(cells)
    q, k, v = (cells @ weight.flatten(1).T for weight in m.qkv.weight.chunk(3))
    local = conv(m.lce, v.transpose(1, 2).reshape(n, c, h, w))
    q, k, v = q[:, members], k[:, members], v[:, members]
    q_mean, k_mean = ((t * real[..., None]).sum(2) / real.sum(1, keepdim=True) for t in (q, k))
    affinity = q_mean @ k_mean.transpose(1, 2)  # Eq. 5
    if m.own_region:
        affinity.diagonal(dim1=1, dim2=2).fill_(math.inf)
    routes = affinity.topk(min(m.topk, len(members))).indices  # Eq. 6
    index = routes.flatten(1)[:, :, None, None].expand(-1, -1, high * wide, c)
    k, v = (t.gather(1, index).view(n, len(members), -1, c) for t in (k, v))  # Eq. 7, 8
    q, k, v = (t.unflatten(3, (-1, m.head_channels)).transpose(2, 3) for t in (q, k, v))
    scores = q @ k.transpose(3, 4) / math.sqrt(m.head_channels)
    scores = scores.masked_fill(~real[routes].flatten(2)[:, :, None, None], -math.inf)
    out = (scores.softmax(-1) @ v).transpose(2, 3).flatten(3)  # Eq. 9
    out = out[:, real][:, members[real].argsort()]
    out = out.transpose(1, 2).reshape(n, c, h, w) + local  # Eq. 10
    return out if m.scale is None else x + m.scale[:, None, None] * out


def _node(m: Any, *inputs: Tensor) -> Tensor:
    weights = m.weights.relu()
    total = sum(w * x for w, x in zip(weights, inputs, strict=True)) / (weights.sum() + 1e-4)
    return conv(m.conv[2], m.conv[1](F.silu(total))) if len(m.conv) else total


def _up(x: Tensor, like: Tensor) -> Tensor:
    return F.interpolate(x, size=like.shape[2:], mode="nearest")


def fusion(m: Any, p: Sequence[Tensor]) -> list[Tensor]:
    """Eq. 11-16."""
    top = len(p) - 1
    ba = {top: p[top]}
    for i in reversed(range(1, top)):
        f, module = _node(m.top_down[i - 1], p[i], _up(ba[i + 1], p[i])), m.attention[i - 1]
        ba[i] = f if isinstance(module, nn.Identity) else attention(module, f)
    out = [_node(m.outputs[0], p[0], _up(ba[1], p[0]))]
    for i in range(1, top):
        out.append(_node(m.outputs[i], p[i], ba[i], F.max_pool2d(out[-1], 2, ceil_mode=True)))
    return [*out, _node(m.outputs[top], p[top], F.max_pool2d(out[-1], 2, ceil_mode=True))]


def squeeze_excite(m: Any, x: Tensor) -> Tensor:
    z = x.sum((2, 3)) / (x.shape[2] * x.shape[3])
    hidden = (z @ m.squeeze.weight.T + m.squeeze.bias).relu()
    return x * (hidden @ m.excite.weight.T + m.excite.bias).sigmoid()[..., None, None]


def gated_fusion(m: Any, pyramid: Sequence[Tensor]) -> Tensor:
    """Resize, then gate."""
    resized = [_up(x, pyramid[0]) for x in pyramid]
    if m.gate is not None:
        w1, w2 = m.gate[0].weight, m.gate[2].weight
        resized = [F.conv2d(F.conv2d(x, w1).relu(), w2).sigmoid() * x for x in resized]
    return sum(resized[1:], resized[0])


FORMS: dict[type, Callable[..., Any]] = {
    layers.ConvNorm: conv,
    WinogradConv2d: Conv2d.forward,
    layers.DeformConv: deform,
    layers.CFE: cfe,
    layers.RoutingAttention: attention,
    layers.AFBiFPNLayer: fusion,
    layers.SqueezeExcite: squeeze_excite,
    layers.GatedFusion: gated_fusion,
}


def with_stock_heads(cfg: CfgNode) -> CfgNode:
    cfg = cfg.clone()
    cfg.MODEL.PROPOSAL_GENERATOR.NAME = "RPN"
    cascade = "Cascade" in cfg.MODEL.ROI_HEADS.NAME
    cfg.MODEL.ROI_HEADS.NAME = "CascadeROIHeads" if cascade else "StandardROIHeads"
    return cfg


def literal_model(literal: Any, model: nn.Module) -> nn.Module:
    """Gives `literal` the weights of `model`, and a backbone on these functions in plain layout."""
    literal.backbone.to(memory_format=torch.contiguous_format)
    literal.load_state_dict(model.state_dict())
    literal.backbone.bottom_up.register_forward_pre_hook(lambda _, x: x[0].contiguous())
    for module in literal.modules():
        if type(module) in FORMS:
            module.forward = MethodType(FORMS[type(module)], module)
    return literal
