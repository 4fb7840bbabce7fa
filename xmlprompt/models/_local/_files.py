"""Finding a model's GGUF file, and reading what it says of the model."""

import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

_USUAL_QUANTISATION = "Q4_K_M"
_LATER_PART = re.compile(r"-(?!00001)\d{5}-of-\d{5}\.gguf$")
_PART = re.compile(r"-\d{5}-of-\d{5}\.gguf$")
# GGUF's types of value, as `struct` spells them.
_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_STRING, _ARRAY, _LENGTH = 8, 9, 10
_UINT32 = 4


def gguf_file(model: str, progress: bool) -> Path:
    """The file itself, the one in a folder or a hub repository, or else one converted from its safetensors."""
    if Path(model).is_file():
        return Path(model)
    if model.lower().endswith(".gguf") and ":" not in model:
        raise FileNotFoundError("there is no such file")
    source, _, wanted = model.rpartition(":")
    if not source or Path(model).is_dir():
        source, wanted = model, ""
    names = _file_names(source)
    if wanted or any(name.endswith(".gguf") for name in names):
        first = chosen_file(names, wanted)
        parts = [name for name in names if _PART.sub("", name) == _PART.sub("", first)]
        return _fetch(source, parts, progress) / first
    from ._convert import check_convertible, converted

    check_convertible(_fetch(source, ["*.json", "*.jinja"], progress=False))  # before gigabytes are downloaded
    return converted(_fetch(source, ["*.json", "*.jinja", "model*.safetensors"], progress), source, progress)


def chosen_file(names: list[str], wanted: str) -> str:
    """The one model file whose name holds `wanted`. An mmproj file is no model, but its part that reads images."""
    files = [name for name in names if name.endswith(".gguf") and "mmproj" not in name and not _LATER_PART.search(name)]
    if len(files) == 1 and not wanted:
        return files[0]
    ending = re.compile(rf"(?<![^-./_]){re.escape(wanted or _USUAL_QUANTISATION)}(?![^-./])", re.IGNORECASE)
    matches = [name for name in files if ending.search(name)]
    if len(matches) != 1:
        raise ValueError(f"choose one of its GGUF files, as in 'owner/name:Q8_0'. It has {', '.join(files) or 'none'}")
    return matches[0]


def _file_names(source: str) -> list[str]:
    from huggingface_hub import list_repo_files, snapshot_download

    if not (folder := Path(source)).is_dir():
        try:
            return sorted(list_repo_files(source))
        except Exception as error:  # with no network, an earlier download serves
            try:
                folder = Path(snapshot_download(source, allow_patterns=[], local_files_only=True))
            except OSError:
                raise error from None
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*"))


def _fetch(source: str, patterns: list[str], progress: bool) -> Path:
    from huggingface_hub import snapshot_download

    if Path(source).is_dir():
        return Path(source)
    with _download_bars(progress):
        return Path(snapshot_download(source, allow_patterns=patterns))


@contextmanager
def _download_bars(shown: bool) -> Iterator[None]:
    from huggingface_hub import utils

    hide = not shown and not utils.are_progress_bars_disabled()
    if hide:
        utils.disable_progress_bars()
    try:
        yield
    finally:
        if hide:
            utils.enable_progress_bars()


def metadata(path: Path) -> dict[str, Any]:
    """The keys and values at the start of a GGUF file. The gguf package's reader takes seconds over a vocabulary."""
    with path.open("rb") as file:
        if file.read(4) != b"GGUF":
            raise ValueError("it is not a GGUF file")
        _version, _tensors, count = struct.unpack("<IQQ", file.read(20))
        return {_value(file, _STRING): _value(file, _value(file, _UINT32)) for _ in range(count)}


def _value(file: BinaryIO, kind: int) -> Any:
    if kind == _STRING:
        return file.read(_value(file, _LENGTH)).decode(errors="replace")
    if kind == _ARRAY:
        item_kind, count = _value(file, _UINT32), _value(file, _LENGTH)
        return [_value(file, item_kind) for _ in range(count)]
    form = "<" + _NUMBERS[kind]
    return struct.unpack(form, file.read(struct.calcsize(form)))[0]
