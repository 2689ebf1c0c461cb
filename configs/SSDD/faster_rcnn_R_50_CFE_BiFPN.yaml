_BASE_: Base-SSDD.yaml
MODEL:
  AFBIFPN:
    ATTENTION:
      ENABLED: False
