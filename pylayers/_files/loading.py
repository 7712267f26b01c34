"""Recognises a file by its content, and hands it to its reader."""

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from .._runtime.locks import delaying_fork
from .names import by_name
from .reader import read_safetensors

# The errors that damage to a file causes inside a reader, besides ValueError.
_SYMPTOMS = (ArithmeticError, AttributeError, LookupError, MemoryError, RecursionError, TypeError)

_COMPRESSED = {
    b"\x1f\x8b": "gzip",
    b"BZh": "bzip2",
    b"\xfd7zXZ": "xz",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"7z\xbc\xaf": "7-Zip",
    b"Rar!": "RAR",
}
_OTHER_KINDS = {
    b"version https://git-lfs": "a Git LFS pointer; fetch the real file with `git lfs pull`",
    b"/annex/objects/": "a git-annex pointer; fetch the real file with `git annex get`",
    b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46": "a PyTorch checkpoint, not a Torch7 file; open it with torch.load",
    b"\x93NUMPY": "a NumPy array; open it with numpy.load",
    b"\0\0\x0e\x89": "the weight file of a BigDL model; load the model's other file, and pass this one as `weights`",
    b"\x89HDF": "an HDF5 file",
    b"\xac\xed\x00\x05": "a serialised Java object; in BigDL, write the model with saveModule instead of save",
    **{
        bytes([0x80, protocol]): "a Python pickle, which is never opened, since it can run code"
        for protocol in (2, 3, 4, 5)
    },
    **{magic: f"compressed with {tool}; unpack it first" for magic, tool in _COMPRESSED.items()},
}


def load(
    path: str | os.PathLike[str],
    classes: Mapping[str, Callable[..., Any]] | Iterable[type] | None = None,
    *,
    weights: str | os.PathLike[str] | None = None,
    outputs: str | Iterable[str] | None = None,
) -> Any:
    """Open an ONNX file, or one from :func:`save`, Torch7's ``torch.save`` or BigDL's ``saveModule``, by its content.

    No code from the file is run. For pylayers files, `classes` lists your own classes, or maps their names to them. For
    Torch7's, it maps a Lua class name, such as ``"nn.Scale"``, to a function from the saved fields to a module.
    `weights` is the second file of a BigDL model that was saved with a ``weightPath``.

    An ONNX file gives a :class:`pylayers.onnx.Model` in evaluate mode. With `outputs`, it ends at the tensors of these
    names in place of the file's own outputs.

    A file that is truncated, corrupt or of another kind raises a ValueError that names it and the cause.
    """
    source, named = Path(path), by_name(classes)
    cuts = None if outputs is None else _tensor_names(outputs)
    with source.open("rb") as file:
        start = file.read(4096)
    try:
        return _read(source, start, named, None if weights is None else Path(weights), cuts)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
    except _SYMPTOMS as error:
        raise ValueError(f"{path}: the file is corrupt ({type(error).__name__}: {error})") from error


def _tensor_names(outputs: Any) -> list[str]:
    names = list(outputs) if isinstance(outputs, Iterable) and not isinstance(outputs, str) else [outputs]
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"expected outputs to be the names of tensors, got {outputs!r:.60}")
    if not names:
        raise ValueError("expected outputs to name at least one tensor")
    return names


def _read(path: Path, start: bytes, classes: dict[str, Any], weights: Path | None, outputs: list[str] | None) -> Any:
    """Call the reader for this kind of file. Each is imported only when needed, which keeps a first load short."""
    is_safetensors = start[4:9] == b"\0\0\0\0{"  # the upper half of the header's length, then JSON
    is_onnx = not is_safetensors and _is_onnx(start)
    if outputs is not None and not is_onnx:
        raise ValueError("`outputs` is only for ONNX files, and this is not one")
    if not is_safetensors and not is_onnx and not _is_torch7(start):
        if not _is_bigdl(start):
            raise ValueError(f"it is {_describe(start)}")
        with delaying_fork():
            from .bigdl.conversion import read_bigdl

        return read_bigdl(path, classes, weights)
    if weights is not None:
        raise ValueError("`weights` is only for BigDL's files, and this is not one")
    if is_safetensors:
        return read_safetensors(path, classes)
    if is_onnx:
        with delaying_fork():
            from .onnx.reading.conversion import read_onnx

        return read_onnx(path, outputs)
    with delaying_fork():
        from .torch7.conversion import read_torch7

    return read_torch7(path, classes)


def _is_onnx(start: bytes) -> bool:
    """An ONNX file starts with its version, a small number in protobuf field 1, and then another field's tag."""
    return len(start) > 2 and start[0] == 0x08 and 0 < start[1] < 0x80 and start[2] in b"\x12\x1a\x22\x28\x32\x3a\x42"


def _is_torch7(start: bytes) -> bool:
    with delaying_fork():
        from .torch7.parser import is_torch7

    return is_torch7(start)


def _is_bigdl(start: bytes) -> bool:
    """A BigDL file starts with the protobuf tag of one of a module's fields, and soon names a Java class."""
    return start[:1] in b"\x0a\x12\x1a\x2a\x3a" and b"com.intel.analytics." in start


def _describe(start: bytes) -> str:
    if not start:
        return "empty"
    if start.startswith(b"PK"):
        if b"data.pkl" in start:
            return "a PyTorch checkpoint, not a Torch7 file; open it with torch.load"
        return "a zip archive; unpack it first"
    if start[257:262] == b"ustar":
        return "a tar archive; unpack it first"
    if start.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"<"):
        return "an HTML or XML page, as a failed download leaves; fetch the file again"
    for magic, description in _OTHER_KINDS.items():
        if start.startswith(magic):
            return description
    return f"not a pylayers, Torch7 or BigDL file, nor an ONNX one: it starts with {start[:16]!r}"
