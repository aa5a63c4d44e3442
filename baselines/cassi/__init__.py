"""Rivals for the cassi task."""
