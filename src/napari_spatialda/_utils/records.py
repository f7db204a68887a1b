"""Versioned JSON files, with a clear error for a damaged file or a newer format."""

import json
from pathlib import Path
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from napari_spatialda._utils.atomic import write_text
from napari_spatialda._utils.errors import CorruptFileError, InputError

# A file stem inside a project. The pattern keeps an edited index from escaping the directory.
Key = Annotated[str, Field(pattern=r"^[a-z0-9-]+$")]
RESTORE_ADVICE = "Restore it from a backup."


class Record(BaseModel):
    model_config = ConfigDict(extra="forbid", ser_json_inf_nan="null")


class RecordFile(Record):
    """The default of ``format`` is the newest version that a subclass reads and writes."""

    format: int = 1

    @classmethod
    def read(cls, path: Path, advice: str = RESTORE_ADVICE) -> Self:
        """Parse ``path``. ``advice`` ends the message of a ``CorruptFileError``."""
        try:
            content = json.loads(path.read_bytes())
            if (version := content["format"]) > cls.model_fields["format"].default:
                raise InputError(
                    f"{path}: a newer napari-spatialda wrote this file (format {version}). "
                    "Upgrade the package."
                )
            return cls.model_validate(content)
        except ValidationError as error:
            detail = error.errors()[0]
            cause = f"{'.'.join(map(str, detail['loc']))}: {detail['msg']}"
            raise make_corrupt_file_error(path, cause, advice) from error
        except FileNotFoundError as error:
            raise make_corrupt_file_error(path, error.strerror, advice) from error
        except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
            raise make_corrupt_file_error(path, error, advice) from error

    def write(self, path: Path) -> None:
        write_text(path, self.model_dump_json(indent=1))


def make_corrupt_file_error(
    path: Path, cause: object, advice: str = RESTORE_ADVICE
) -> CorruptFileError:
    detail = " ".join(str(cause).split())[:200]
    return CorruptFileError(f"{path}: the file is damaged or missing ({detail}). {advice}")
