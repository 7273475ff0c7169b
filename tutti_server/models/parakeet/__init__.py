"""The Parakeet family: a FastConformer encoder over packed rows, and its decoders."""
