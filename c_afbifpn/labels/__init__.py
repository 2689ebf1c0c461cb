"""Readers of annotation formats. Each has `read`, which finds no splits in another format."""
