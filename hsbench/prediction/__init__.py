"""Cubes from photographs and CASSI captures."""
