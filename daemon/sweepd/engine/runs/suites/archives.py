"""Sends a whole build to a remote job as one file. Calls here block.

A checkout has thousands of files, and a job would fetch and check each input by itself. An archive
also keeps the links, the empty folders and the times by which caches of bytecode are trusted.
"""

import secrets
import tarfile
from pathlib import Path

from sweepd.engine.runs.folders import RunFolders
from sweepd.engine.services.inputs import InputScan
from sweepd.model.run.definition import Variant
from sweepd.model.sweep.cache_key import fingerprint
from sweepd.plugin import Input

UNPACK = 'for archive in ./*.tar; do tar -xf "$archive"; rm "$archive"; done'
"""The script that a remote job runs before the driver."""


def archive_of(folders: RunFolders, built: Variant, set_up: Variant, scan: InputScan) -> Input:
    """The build's checkout and `$SWEEPD_BUILT`, as an input in the run's folder.

    It is made once for each setup, since that may write in the checkout too.
    """
    name = f"{fingerprint([set_up, folders.kept_name(built)])[:12]}.tar"
    if not (folders.root / name).exists():
        partial = folders.root / f"{secrets.token_hex(6)}.partial"
        try:
            with tarfile.open(partial, "w", format=tarfile.GNU_FORMAT) as archive:
                for folder in (folders.workdir(built), folders.built(built)):
                    archive.add(folder, folder.name, filter=_as_sent)
            partial.replace(folders.root / name)
        finally:
            partial.unlink(missing_ok=True)
    return scan.find(folders.root, name).found[0]


def _as_sent(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    if Path(member.name).name == ".git":  # it leads to the daemon's mirror
        return None
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member
