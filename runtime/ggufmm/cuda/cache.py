"""Compiled kernels on disk, shared by all processes."""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

_DIGEST_BYTES = hashlib.sha256().digest_size


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "ggufmm")
    return Path(os.environ.get("GGUFMM_CACHE_DIR") or default).expanduser()


def cached(key: str, build: Callable[[], bytes]) -> bytes:
    """The entry for `key`, built and stored first if it is missing or damaged."""
    path = cache_folder() / "kernels" / hashlib.sha256(key.encode()).hexdigest()
    with contextlib.suppress(OSError):
        entry = path.read_bytes()
        if entry[:_DIGEST_BYTES] == hashlib.sha256(entry[_DIGEST_BYTES:]).digest():
            return entry[_DIGEST_BYTES:]
    image = build()
    # A cache that cannot be written only costs time. The rename publishes an entry whole or not at all.
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, suffix=".partial", delete=False) as partial:
            partial.write(hashlib.sha256(image).digest() + image)
        Path(partial.name).replace(path)
    return image
