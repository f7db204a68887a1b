"""The errors that a user can correct."""


class InputError(ValueError):
    """Input that cannot be used. The message names the cause and what the user can do."""


class CorruptFileError(InputError):
    """A stored file is missing, truncated or fails its checksum."""


class SampleExistsError(InputError):
    """An import has other cells under the name of an existing sample."""


class StaleSnapshotError(InputError):
    """The cells that a cohort refers to were replaced after it was read."""


class MissingDependencyError(InputError):
    """An optional package is not installed, or does not load."""


class OperationCancelledError(Exception):
    """The user cancelled an operation."""


class WriteError(InputError, OSError):
    """A file cannot be written. ``errno`` is that of the cause."""


class FileInUseError(WriteError):
    """A destination file cannot be replaced, because another program holds it open."""


class OutOfMemoryError(InputError, MemoryError):
    """An allocation failed."""


def format_error(error: BaseException) -> str:
    """Return the message of ``error`` for display, with the file name for an ``OSError``."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    if isinstance(error, MemoryError) and not isinstance(error, InputError):
        return (
            f"Out of memory ({str(error) or 'an allocation failed'}). Close other programs, "
            "select fewer samples, or use a computer with more memory."
        )
    return str(error)
