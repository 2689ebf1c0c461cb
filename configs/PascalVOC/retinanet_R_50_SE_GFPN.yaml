_BASE_: Base-VOC.yaml
