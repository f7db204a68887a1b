"""The primitives of ``Layout`` as Triton kernels. Importing a module of this package needs Triton.

No gradient uses a sort or an atomic addition, so results are deterministic. Batch sizes and layer
widths are run-time arguments, so one compilation serves every layer, fold and adaptation method.
"""
