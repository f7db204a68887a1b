"""The primitives of ``Search`` on CUDA. Importing a module of this package needs Triton."""
