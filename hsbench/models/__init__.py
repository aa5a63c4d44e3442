"""TCSSA, RDFNet, their shared layers, and the registry of every model."""
