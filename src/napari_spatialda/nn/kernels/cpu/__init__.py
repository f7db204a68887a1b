"""The primitives of ``Layout`` as fused numba kernels, each tested against the torch form."""
