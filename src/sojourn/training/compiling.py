"""Compiling each program once."""

from contextlib import suppress

import jax

from sojourn.core.machine import cache_folder


def cache_compilations() -> None:
    """Keep compiled programs between runs, unless the user has set up JAX's cache already."""
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        cache = cache_folder()
        with suppress(OSError):  # a read-only home only costs time
            cache.mkdir(parents=True, exist_ok=True)
            jax.config.update("jax_compilation_cache_dir", str(cache))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
