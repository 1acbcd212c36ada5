"""Pretrained models in timm's format: where they are, and what their config says."""
