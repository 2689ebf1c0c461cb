"""Readers of annotation formats. Each has `read(root)`, which gives no splits for another format."""
