# torchvision's ImageNet ResNet-50, and the solver that all configs share.
VERSION: 2
MODEL:
  WEIGHTS: hf://timm/resnet50.tv_in1k/model.safetensors
  PIXEL_MEAN: [123.675, 116.28, 103.53]
  PIXEL_STD: [58.395, 57.12, 57.375]
  RESNETS:
    DEPTH: 50
    STRIDE_IN_1X1: False
INPUT:
  FORMAT: RGB
SOLVER:
  OPTIMIZER: AdamW
  BASE_LR: 0.0002
  WEIGHT_DECAY: 0.05
  LR_SCHEDULER_NAME: WarmupCosineLR
  WARMUP_ITERS: 500
  MAX_GRAD_NORM: 10.0
  EMA_DECAY: 0.999
  CHECKPOINT_PERIOD: 1000
