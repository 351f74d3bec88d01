"""Reads StableHLO, through the MLIR bindings of jaxlib, into a graph."""
