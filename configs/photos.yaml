# What `c-afbifpn train` starts from for images in colour: a small RetinaGate that a CPU can train.
_BASE_: Base-RetinaNet.yaml
MODEL:
  WEIGHTS: hf://timm/resnet18.tv_in1k/model.safetensors
  RESNETS:
    DEPTH: 18
    RES2_OUT_CHANNELS: 64
  FPN:
    OUT_CHANNELS: 64
  RETINANET:
    NUM_CONVS: 2
INPUT:
  MIN_SIZE_TRAIN: [384, 448, 512, 576]
  MAX_SIZE_TRAIN: 768
  MIN_SIZE_TEST: 512
  MAX_SIZE_TEST: 768
SOLVER:
  IMS_PER_BATCH: 8
  BASE_LR: 0.002
  RESNET_LR_FACTOR: 0.025
