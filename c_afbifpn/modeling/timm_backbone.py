"""Any of timm's pyramid networks as a Detectron2 backbone."""

from collections.abc import Sequence
from typing import Any

from detectron2.modeling import Backbone
from torch import Tensor, nn

from ..errors import UserError


class TimmBackbone(Backbone):
    """(N, 3, H, W) -> maps with a ResNet's names: "res2" at stride 4, up to "res5" at stride 32.

    Args:
        name: a model that `timm.list_models()` has. Its parameters keep timm's names.
        frozen_norms: batch norms keep their pretrained statistics.
        pretrained: download timm's weights. Configs leave that to `MODEL.WEIGHTS`.
    """

    def __init__(
        self,
        name: str,
        out_features: Sequence[str] = ("res2", "res3", "res4", "res5"),
        frozen_norms: bool = True,
        pretrained: bool = False,
    ) -> None:
        import timm  # It takes seconds to load.

        super().__init__()
        if not timm.is_model(name):
            raise UserError(f"timm has no model '{name}'. Set MODEL.TIMM to one of its names.")
        model: Any = timm.create_model(name, pretrained)
        # Of several maps with one stride, the last counts.
        found = {
            f"res{info['reduction'].bit_length() - 1}": (i, info)
            for i, info in enumerate(getattr(model, "feature_info", ()))
        }
        if not hasattr(model, "forward_intermediates") or not set(out_features) <= set(found):
            raise UserError(f"timm's {name} does not give the maps {list(out_features)}.")
        self._out_features, self.frozen_norms = list(out_features), frozen_norms
        self._indices = [found[key][0] for key in out_features]
        self._stages = [found[key][1]["module"] for key in out_features]
        self._out_feature_channels = {key: found[key][1]["num_chs"] for key in out_features}
        self._out_feature_strides = {key: found[key][1]["reduction"] for key in out_features}
        model.prune_intermediate_layers(self._indices, prune_norm=True)
        self.timm = model

    @property
    def stages(self) -> list[nn.Module]:
        """The modules that give the maps."""
        return [self.timm.get_submodule(name) for name in self._stages]

    def train(self, mode: bool = True) -> "TimmBackbone":
        super().train(mode)
        for module in self.modules():
            if self.frozen_norms and isinstance(module, nn.BatchNorm2d):
                module.eval()
        return self

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        maps = self.timm.forward_intermediates(
            x, self._indices, stop_early=True, intermediates_only=True
        )
        return dict(zip(self._out_features, maps, strict=True))
