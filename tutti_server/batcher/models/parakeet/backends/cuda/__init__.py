"""Parakeet TDT on a card: fixed shapes, replayed as CUDA graphs. It needs only torch and numpy."""
