"""Cube files."""
