"""The network's arithmetic: in C, in torch, or on a GPU."""
