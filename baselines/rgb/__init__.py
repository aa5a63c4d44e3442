"""Rivals for the rgb task."""
