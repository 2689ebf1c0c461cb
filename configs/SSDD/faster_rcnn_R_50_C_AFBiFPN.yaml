_BASE_: Base-SSDD.yaml
MODEL:
  AFBIFPN:
    CFE:
      ZERO_START: True
