"""Zipped DAGs. Each version of an archive is unpacked once, so that it loads as a folder does."""

import hashlib
import io
import shutil
import tempfile
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path

from asyncflow.core.errors import DefinitionError
from asyncflow.store.database import home

_LARGEST = 2_000_000_000


def top_files(data: bytes) -> dict[str, bytes]:
    """Airflow looks for DAGs only in these."""
    with suppress(zipfile.BadZipFile, zlib.error, RuntimeError), _opened(data) as archive:
        names = (name for name in archive.namelist() if name.endswith(".py") and "/" not in name)
        return {name: archive.read(name) for name in names}
    return {}


def _opened(data: bytes) -> zipfile.ZipFile:
    archive = zipfile.ZipFile(io.BytesIO(data))
    if sum(entry.file_size for entry in archive.infolist()) > _LARGEST:
        raise DefinitionError(f"It unpacks to more than {_LARGEST:,} bytes.")
    return archive


def unpacked(data: bytes) -> Path:
    folder = home() / "zips" / hashlib.sha256(data).hexdigest()[:32]
    if not folder.exists():
        folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=folder.parent))
        try:
            with _opened(data) as archive:
                archive.extractall(draft)
            with suppress(OSError):  # Another process has been quicker.
                draft.rename(folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return folder
