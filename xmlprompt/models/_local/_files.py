"""Finding a model's files, and downloading them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_USUAL_QUANTISATION = "Q4_K_M"
_LATER_PART = re.compile(r"-(?!00001)\d{5}-of-\d{5}\.gguf$")
_PART = re.compile(r"-\d{5}-of-\d{5}\.gguf$")


def gguf_file(model: str, progress: bool) -> Path | None:
    """The file itself, or the one in a folder or a hub repository. None if that has none."""
    if Path(model).is_file():
        return Path(model)
    is_path = model.lower().endswith(".gguf") or model.startswith((".", "/"))
    if is_path and ":" not in model and not Path(model).is_dir():
        raise FileNotFoundError("there is no such file or folder")
    source, _, wanted = model.rpartition(":")
    if not source or Path(model).is_dir():
        source, wanted = model, ""
    names = _file_names(source)
    if wanted or any(name.endswith(".gguf") for name in names):
        first = chosen_file(names, wanted)
        parts = [name for name in names if _PART.sub("", name) == _PART.sub("", first)]
        return fetch(source, parts, progress) / first
    return None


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


def fetch(source: str, patterns: list[str], progress: bool) -> Path:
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
