"""Average precision, its intervals, and thresholds."""
