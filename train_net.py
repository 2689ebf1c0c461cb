#!/usr/bin/env python
"""Train or evaluate a detector. See docs/training.md."""

from c_afbifpn.errors import exit_on_error

if __name__ == "__main__":
    with exit_on_error():
        from c_afbifpn.engine import main  # Without Detectron2, this says how to get it.

    main()
