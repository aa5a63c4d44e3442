"""Presets, patches, losses and the one training loop."""
