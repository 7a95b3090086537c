"""Writing a file so that a failure leaves the old one."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` if the block succeeds."""
    if Path(path).is_dir():
        raise IsADirectoryError(f"Cannot write {path}: it is a folder.")
    if Path(path).exists() and not Path(path).is_file():
        yield Path(path)  # A device or a pipe, such as /dev/stdout, must not be replaced.
        return
    target = Path(path).resolve()  # Writes through a symbolic link, as open() does.
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    draft = target.with_name(f".{secrets.token_hex(6)}.partial{target.suffix}")
    # A file that its owner had made private stays private, from the first byte on.
    mode = target.stat().st_mode & 0o777 | 0o600 if target.exists() else 0o666
    try:
        draft.touch(mode, exist_ok=False)
    except OSError as error:
        raise type(error)(f"Cannot write {path}: {error.strerror}.") from None
    try:
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
