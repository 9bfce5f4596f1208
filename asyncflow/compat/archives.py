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
    if not (data.startswith(b"PK") or zipfile.is_zipfile(io.BytesIO(data))):
        return {}  # It never was an archive, like a pointer of Git LFS.
    try:
        with _opened(data) as archive:
            names = (n for n in archive.namelist() if n.endswith(".py") and "/" not in n)
            return {name: archive.read(name) for name in names}
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError) as error:
        raise DefinitionError(f"The archive cannot be read: {error}.") from None


def _opened(data: bytes) -> zipfile.ZipFile:
    archive = zipfile.ZipFile(io.BytesIO(data))
    if sum(entry.file_size for entry in archive.infolist()) > _LARGEST:
        raise DefinitionError(f"It unpacks to more than {_LARGEST:,} bytes.")
    return archive


def unpacked(path: Path, data: bytes) -> Path:
    folder = home() / "zips" / f"{path.stem[:50]}-{hashlib.sha256(data).hexdigest()[:32]}"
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
