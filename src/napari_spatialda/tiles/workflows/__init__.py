"""The ``tiles`` commands, one in each module."""
