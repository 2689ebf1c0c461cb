#!/usr/bin/env python
"""Train or evaluate a detector. See `--help` and docs/training.md."""

from c_afbifpn.engine import main

if __name__ == "__main__":
    main()
