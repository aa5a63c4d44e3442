"""Whole jobs: models taken through training, scoring and costing, into an output folder."""
