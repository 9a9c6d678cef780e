"""Whether the disk of Dagster's folder and the catalog has room to work in."""

import errno
import shutil
import tempfile
from pathlib import Path

#: With less than the first `up` pauses, and with the second it goes on.
FULL_MB, ROOMY_MB = 10, 50


def has_room(folder: Path, megabytes: int) -> bool:
    """A quota, or a lack of inodes, shows only to one who writes."""
    try:
        folder.mkdir(exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
            probe.write(b"?")
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            return False
        raise
    return shutil.disk_usage(folder).free >= megabytes * 10**6
