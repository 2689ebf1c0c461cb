_BASE_: Base-SSDD.yaml
MODEL:
  AFBIFPN:
    CFE:
      ENABLED: False
