_BASE_: Base-SSDD.yaml
