"""The C kernels in csrc/, and their bindings."""
