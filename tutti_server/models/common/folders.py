"""Where Tutti keeps what it can make or fetch again."""

import os
from pathlib import Path


def cache_folder() -> Path:
    if folder := os.environ.get("TUTTI_CACHE"):
        return Path(folder).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "tutti"
