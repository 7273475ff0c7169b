"""The network on the C kernels in csrc/."""
