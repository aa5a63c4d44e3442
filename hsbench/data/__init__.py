"""Cubes, their files, and data sets."""
