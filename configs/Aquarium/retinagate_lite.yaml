# The zoo's small RetinaGate. docs/retinagate_lite.md has its scores.
_BASE_: Base-Aquarium.yaml
MODEL:
  TIMM: convnext_atto
  WEIGHTS: hf://timm/convnext_atto.d2_in1k/model.safetensors
  FPN:
    OUT_CHANNELS: 64
  RETINANET:
    NUM_CONVS: 3
    BBOX_REG_LOSS_TYPE: giou
INPUT:
  PATCH:
    SIZE: 512
    SCALE: [0.6, 1.5]
    BACKGROUND: 0.0
SOLVER:
  BASE_LR: 0.002
  WARMUP_ITERS: 100
  MAX_ITER: 5000
