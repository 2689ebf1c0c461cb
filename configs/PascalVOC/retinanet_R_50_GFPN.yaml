_BASE_: Base-VOC.yaml
MODEL:
  RETINAGATE:
    SE: False
