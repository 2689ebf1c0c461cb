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
DATASETS:
  TRAIN: [aquarium_train]
  TEST: [aquarium_valid]
INPUT:
  MIN_SIZE_TEST: 640
  PATCH:
    SIZE: 512
    SCALE: [0.6, 1.5]
    BACKGROUND: 0.0
SOLVER:
  OPTIMIZER: Muon
  IMS_PER_BATCH: 4
  BASE_LR: 0.002
  WARMUP_ITERS: 100
  MAX_ITER: 2500
SEED: 1
