"""A store's file: an uncompressed ZIP archive of `.npy` arrays, which are mapped where they lie.

Its member `graphs.json` has the format's name and version, the outline, and each array's place.
"""

import json
import mmap
import shutil
import struct
import warnings
import zlib
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any
from zipfile import ZipFile, ZipInfo

import numpy as np
import torch
from numpy.lib import format as npy
from numpy.typing import NDArray
from torch import Tensor

from coalesce._common.writing import replacing
from collate._graphs.entries import StoredList, decode, dtype_name, encode, named_dtype
from collate._graphs.features import as_bytes, is_sparse
from collate._graphs.packing import Outline, Pack, Place

_FORMAT, _VERSION, _MANIFEST = "torch-coalesce GraphStore", 1, "graphs.json"
_PYG_FORMAT = f"{_FORMAT} of PyG's graphs"
"""Its outline is one dict."""
_ALIGNMENT = 64
# A member's header: 30 bytes that end in two lengths, then its name, then extra fields.
_HEADER, _ZIP64_FIELD_BYTES = struct.Struct("<26xHH"), 20
_PADDING_FIELD, _PADDING_ID = struct.Struct("<HH"), 0xD935


def write_store(path: Path, pack: Pack) -> None:
    """Replace `path` by a whole store, or leave it as it is."""
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder; a store is one file")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"the folder of {path} does not exist")
    with TemporaryDirectory(prefix=f".{path.name[:40]}.", dir=path.parent) as folder:
        spools: dict[Place, _Spool] = {}

        def spool_at(place: Place) -> _Spool:
            if place not in spools:
                spools[place] = _Spool(Path(folder, str(len(spools))), place)
            return spools[place]

        outline, models = pack(spool_at)
        with replacing(path) as (draft,), open(draft, "wb") as file, ZipFile(file, "w") as archive:
            arrays = [
                spool_at(place).move_into(archive, file, model) for place, model in models.items()
            ]
            is_pyg = isinstance(outline, dict)
            contents = json.loads(encode([outline, arrays] if is_pyg else [*outline, arrays]))
            manifest = {
                "format": _PYG_FORMAT if is_pyg else _FORMAT,
                "version": _VERSION,
                "contents": contents,
            }
            archive.writestr(ZipInfo(_MANIFEST), json.dumps(manifest))


class _Spool:
    """Keeps an array's rows in a file until their number is known. It holds no file open."""

    def __init__(self, path: Path, place: Place) -> None:
        self._data, self._bounds, self._place = path, path.with_suffix(".bounds"), place
        self._rows = self._bytes = 0
        self._data.touch()

    def append(self, rows: Any) -> None:
        data = self._encode(rows) if isinstance(rows, list) else self._dense_bytes(rows)
        with self._data.open("ab") as file:
            file.write(data)
        self._rows, self._bytes = self._rows + len(rows), self._bytes + len(data)

    def _dense_bytes(self, rows: Tensor) -> memoryview:
        if is_sparse(rows):
            raise TypeError(f"{self._name()} is sparse; make it dense or an edge set to store it")
        return as_bytes(rows)

    def _encode(self, rows: list[Any]) -> bytes:
        try:
            entries = [encode(entry) + b"," for entry in rows]
        except TypeError as error:
            raise TypeError(
                f"{self._name()} holds a {error}, which cannot be stored without pickle; use text, "
                "numbers, bytes, None, dense arrays, or lists, tuples and dicts of those"
            ) from None
        lengths = np.array(list(map(len, entries)), np.int64)
        with self._bounds.open("ab") as file:
            file.write((self._bytes + lengths.cumsum() - lengths).data)
        return b"".join(entries)

    def _name(self) -> str:
        level, set_name, _, name = self._place
        if level == "pyg":
            return str(name)
        return f"feature {name!r} of " + (
            "the context" if level == "context" else f"{level}[{set_name!r}]"
        )

    def move_into(self, archive: ZipFile, file: IO[bytes], model: Any) -> tuple[Any, ...]:
        """Add the array to the archive; return its place, dtype or `"list"`, and members."""
        if isinstance(model, list):
            with self._bounds.open("ab") as bounds:
                bounds.write(np.int64(self._bytes).tobytes())
            text = _add(archive, file, self._data, np.dtype(np.uint8), (self._bytes,))
            return (
                *self._place,
                "list",
                [text, _add(archive, file, self._bounds, np.dtype(np.int64), (self._rows + 1,))],
            )
        member = _add(
            archive, file, self._data, _stored_dtype(model.dtype), (self._rows, *model.shape[1:])
        )
        return (*self._place, dtype_name(model.dtype), [member])


def _stored_dtype(dtype: torch.dtype) -> np.dtype[Any]:
    """Floats that NumPy lacks are kept as integers of their size."""
    try:
        return torch.empty(0, dtype=dtype).numpy().dtype
    except TypeError:
        return np.dtype(f"i{dtype.itemsize}")


def _add(
    archive: ZipFile, file: IO[bytes], data: Path, dtype: np.dtype[Any], shape: tuple[int, ...]
) -> str:
    """Move a file's bytes into an aligned `.npy` member, and return that member's name."""
    member = ZipInfo(f"{len(archive.filelist)}.npy")
    header = _HEADER.size + len(member.filename) + _PADDING_FIELD.size + _ZIP64_FIELD_BYTES
    padding = -(file.tell() + header) % _ALIGNMENT
    member.extra = _PADDING_FIELD.pack(_PADDING_ID, padding) + bytes(padding)
    with archive.open(member, "w", force_zip64=True) as target, data.open("rb") as source:
        npy.write_array_header_1_0(
            target, {"descr": dtype.str, "fortran_order": False, "shape": shape}
        )
        shutil.copyfileobj(source, target, 1 << 20)
    data.unlink()
    return member.filename


def map_store(path: Path) -> tuple[Any, dict[Place, Any], int]:
    """Return a file's outline, views of its arrays, and a checksum that tells it from others."""
    with path.open("rb") as file:
        try:
            archive = ZipFile(file)
            manifest = json.loads(archive.read(_MANIFEST))
            if manifest["format"] not in (_FORMAT, _PYG_FORMAT):
                raise ValueError(f"its format is {manifest['format']!r}")
            if manifest["version"] <= _VERSION:
                *parts, listed = decode(json.dumps(manifest["contents"]).encode())
                outline = Outline(*parts) if manifest["format"] == _FORMAT else dict(*parts)
                memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
                arrays = {
                    Place(*place): _as_feature(
                        kind, [_map(memory, archive.getinfo(one)) for one in members]
                    )
                    for *place, kind, members in listed
                }
                checksums = np.array([member.CRC for member in archive.filelist], "<u4")
                return outline, arrays, zlib.crc32(checksums.tobytes())
        except (OSError, MemoryError):
            raise
        # Damage can surface in the parser of ZIP, of JSON or of `.npy`, each with its own errors.
        except Exception as error:
            raise ValueError(
                f"{path} is not a GraphStore, or was cut short or damaged: {error}"
            ) from None
    raise ValueError(
        f"{path} is in version {manifest['version']} of the GraphStore format, and {_VERSION} is "
        "the newest known here; upgrade torch-coalesce"
    )


def _map(memory: mmap.mmap, member: ZipInfo) -> NDArray[Any]:
    if member.compress_type:
        raise ValueError("its arrays have been compressed")
    start = (
        member.header_offset + _HEADER.size + sum(_HEADER.unpack_from(memory, member.header_offset))
    )
    memory.seek(start)
    npy.read_magic(memory)
    shape, _, dtype = npy.read_array_header_1_0(memory)
    if memory.tell() + prod(shape) * dtype.itemsize != start + member.file_size:
        raise ValueError(f"{member.filename} has a wrong length")
    return np.frombuffer(memory, dtype, prod(shape), memory.tell()).reshape(shape)


def _as_feature(kind: str, arrays: list[NDArray[Any]]) -> Any:
    if kind == "list":
        return StoredList(*arrays)
    # A store only copies from these. A writable map would count against the system's memory.
    with warnings.catch_warnings(action="ignore"):
        return torch.from_numpy(arrays[0]).view(named_dtype(kind))
