"""Where Shardfeed keeps what is its own: state, indexes, the generated token and temporary files."""

import errno
import os
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

import platformdirs

from shardfeed.errors import AccessError


def home() -> Path:
    """`SHARDFEED_HOME`, or else the user's data folder."""
    return Path(os.environ.get("SHARDFEED_HOME") or platformdirs.user_data_dir("shardfeed")).expanduser().absolute()


def token_file() -> Path:
    """Holds the token that servers generate when none is configured."""
    return home() / "token"


def writable(folder: Path) -> bool:
    """Whether files can be made in `folder`, which is made if it is missing."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        if error.errno not in (errno.EROFS, errno.EACCES, errno.EPERM):
            raise
        return False
    return True


def short_temp_folder() -> Path:
    """The folder for temporary files, unless a socket in it would pass the limit of 104 bytes on its path."""
    return Path(tempfile.gettempdir() if len(tempfile.gettempdirb()) <= 60 else "/tmp")


def make_private_folder(folder: Path) -> None:
    """Makes a folder whose name others can guess, or checks that the one that is there is this user's alone."""
    with suppress(FileExistsError):
        folder.mkdir(mode=0o700)
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise AccessError(f"{folder} is not a folder that only this user can open; remove it or set TMPDIR")
