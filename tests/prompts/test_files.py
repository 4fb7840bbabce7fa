"""A File, its place in a prompt, and what is no File: bytes and open files."""

import io
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated

import pytest

from xmlprompt import File, Xml, prompt, render
from xmlprompt.files import MAX_BYTES
from xmlprompt.prompts import render_parts

PNG = b"\x89PNG\r\n\x1a\n\0"
SCAN = File(PNG, name="<scan>")
Picture = type("Image", (), {})


def test_a_path_is_read_at_once(tmp_path):
    (path := tmp_path / "scan.JPG").write_bytes(PNG)
    file = File(path)
    path.unlink()
    assert (file.data, file.media_type, file.name) == (PNG, "image/png", "scan.JPG")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: File("no-such-file.png"), "No such file"),
        (lambda: File("http://127.0.0.1/a.png"), "fetches nothing"),
        (lambda: File(io.BytesIO(PNG)), r"not BytesIO.*pass file\.read"),
        (lambda: File(File(PNG * 900).base64()), r"^A text of 10,800 characters is no path.*b64decode"),
        (lambda: File(b""), "is empty"),
        (lambda: File(b"hello"), "unknown type"),
        (lambda: File(b"hello", media_type="text/plain"), "is of text/plain"),
        (lambda: File(PNG, media_type="Image/JPG"), "holds image/png, not image/jpeg"),
        (lambda: File(PNG, media_type="png"), "holds image/png, not png"),
        (lambda: File(b"\n<!DOCTYPE html><title>404", media_type="application/pdf"), "like HTML"),
        (lambda: File(b'{"error": "expired"}', media_type="image/png"), "like JSON"),
        (lambda: File(b"\0\0\0\x18ftypheic", media_type="image/jpeg"), "like a HEIC"),
        (lambda: File(File(PNG).base64().encode(), media_type="image/png"), "like base64"),
        (lambda: File(b"II*\0\x08", name="scan.tif"), "^scan.tif is .* like a TIFF"),
        (lambda: File(b"hello", media_type="application/octet-stream"), "unknown type"),
        (lambda: File(Picture()), "not Image. Save it"),
        (lambda: File(PNG + bytes(MAX_BYTES)), "more than 20 MB"),
    ],
)
def test_refused(make, message):
    with pytest.raises((OSError, TypeError, ValueError), match=message):
        make()


def test_a_name_is_text_that_can_be_sent():
    assert File(PNG, name=Path("caf\udce9.png")).name == "caf\ufffd.png"


def test_render_shows_an_escaped_placeholder():
    assert render(SCAN) == "<prompt>[file: &lt;scan&gt;, image/png, 9 bytes]</prompt>"


def test_files_keep_their_places():
    @dataclass
    class Page:
        image: Annotated[File, Xml(attribute=True, max_length=1)]

    @prompt(root="ask", indent=0)
    class Ask:
        pages: list[Page]

    other = File(b"%PDF-1")
    assert render_parts(Ask([Page(SCAN), Page(other)])) == (
        "<ask>\n<pages>\n<entry>\n<image>",
        SCAN,
        "</image>\n</entry>\n<entry>\n<image>",
        other,
        "</image>\n</entry>\n</pages>\n</ask>",
    )


@pytest.mark.parametrize("escape", ["full", "minimal", "cdata"])
@pytest.mark.parametrize("text", ["\x000\x00", "<\x000\x00", str(SCAN)])
def test_no_text_passes_for_a_file(escape, text):
    @prompt(escape=escape)
    class Ask:
        scan: File
        note: Annotated[str, Xml(attribute=True)]
        more: dict
        rows: Annotated[list, Xml(table=True)]

    parts = render_parts(Ask(SCAN, text, {text: text}, [{text: text}]))
    assert [type(part) for part in parts] == [str, File, str]


@pytest.mark.parametrize("kind", [bytes, bytearray, memoryview])
def test_bytes_that_are_text(kind):
    assert render(kind("café".encode())) == "<prompt>café</prompt>"
    assert "failed" in render(kind(b"\x1b[31mfailed\x1b[0m\a\r\n"), strict=True)


@pytest.mark.parametrize("data", [PNG, "café".encode("utf-16-le")[:6], b"\x08\x01\x12\x02hi", b"%PDF-1.4\n1 0 obj"])
def test_other_bytes_are_refused(data):
    with pytest.raises(TypeError, match=r"^dict\.body: .*Use File\(data\)"):
        render({"body": data})
    assert render(data, strict=False) == "<prompt>[not shown: bytes]</prompt>"


@pytest.mark.parametrize("make", [io.BytesIO, tempfile.TemporaryFile, tempfile.NamedTemporaryFile])
def test_an_open_file_is_not_read(make):
    with make() as file:
        file.write(b"private")
        file.seek(0)
        with pytest.raises(TypeError, match="open file"):
            render(file)
        assert file.read() == b"private"


def test_an_upload_of_no_stated_type_is_told_by_its_bytes():
    assert File(PNG, media_type="application/octet-stream").media_type == "image/png"
    assert File(b"\xef\xbb\xbf\r\n%PDF-1.4").media_type == "application/pdf"


def test_a_pillow_image_is_refused_with_its_fix(monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL.Image", SimpleNamespace(Image=Picture))
    with pytest.raises(TypeError, match=r"^dict\.scan: .*Save it as a PNG"):
        render({"scan": Picture()})
