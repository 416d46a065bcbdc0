"""Where Shardfeed keeps what is its own: state, indexes and the generated token."""

import os
from pathlib import Path

import platformdirs


def home() -> Path:
    """`SHARDFEED_HOME`, or else the user's data folder."""
    return Path(os.environ.get("SHARDFEED_HOME") or platformdirs.user_data_dir("shardfeed")).expanduser().absolute()


def token_file() -> Path:
    """Holds the token that servers generate when none is configured."""
    return home() / "token"
