"""Finding the user's own code from a `module:name` reference."""

import importlib
import sys
from pathlib import Path
from types import ModuleType

from sojourn.core.errors import InputError


def import_users_module(name: str) -> ModuleType:
    """Import a module, looking in the current folder first."""
    if not all(part.isidentifier() for part in name.split(".")):
        raise InputError(f"{name!r} is not a module name. Write it as you would after `import`.")
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.insert(0, here)
    importlib.invalidate_caches()
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise InputError(
            f"Cannot import {name!r}: {error}. Install it, or run from the folder that holds it."
        ) from error
