_BASE_: Base-VOC.yaml
MODEL:
  RETINAGATE:
    FUSION: False
    SCALE: False
