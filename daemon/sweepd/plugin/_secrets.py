"""Secrets that are read on the daemon's host."""

import os
from pathlib import Path
from typing import Self

from pydantic import model_validator

from sweepd.model.base.errors import Refused
from sweepd.model.base.files import read_file
from sweepd.model.base.tables import Table


class HostSecret(Table):
    file: str | None = None
    """The path of a file that holds the value."""
    credential: str | None = None
    """The name of a systemd credential that holds it."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.file is None) == (self.credential is None):
            raise ValueError("give either `file` or `credential`")
        return self

    @property
    def path(self) -> Path:
        """Return the file that holds the value."""
        if self.file:
            return Path(self.file).expanduser()
        credentials = os.environ.get("CREDENTIALS_DIRECTORY", "/run/credentials/sweepd.service")
        return Path(credentials, self.credential or "")

    def read(self) -> bytes:
        """Return the value as it is now, less the line ending that editors add."""
        try:
            value = read_file(self.path)
        except OSError as error:
            raise Refused(f"cannot read the secret in {self.path}: {error.strerror}") from None
        return value.removeprefix(b"\xef\xbb\xbf").rstrip(b"\r\n")
