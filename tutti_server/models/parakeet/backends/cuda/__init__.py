"""Parakeet TDT on a GPU: fixed shapes, replayed as CUDA graphs. It needs only torch and numpy."""
