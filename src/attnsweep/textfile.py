"""Reading the text files that users bring, in the encodings that their editors save."""

import codecs
from pathlib import Path
from typing import BinaryIO

from attnsweep.errors import UserError

_BLOCK_BYTES = 1 << 22
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_utf8(path: Path, limit_bytes: int, *, lenient: bool = False) -> bytearray:
    """The file as valid UTF-8 with no byte-order mark. `lenient` replaces bytes that aren't text."""
    try:
        if path.stat().st_size > limit_bytes:
            raise _too_large(path, limit_bytes)
        with path.open("rb") as file:
            return _transcode(file, path, limit_bytes, "replace" if lenient else "strict")
    except OSError as error:
        raise UserError(f"{path}: can't read it: {error.strerror}.") from error


def read_text(path: Path, limit_bytes: int, *, lenient: bool = False) -> str:
    return read_utf8(path, limit_bytes, lenient=lenient).decode()


def _transcode(file: BinaryIO, path: Path, limit_bytes: int, errors: str) -> bytearray:
    block = file.read(_BLOCK_BYTES)
    if block.startswith((b"\x1f\x8b", b"PK\x03\x04")):
        raise UserError(f"{path}: this is a compressed file or a workbook. Unpack it, or save it as text.")
    encoding = _encoding(block)
    decoder = codecs.getincrementaldecoder(encoding)(errors)
    text = bytearray()
    try:
        while block:
            text += decoder.decode(block).encode()
            if len(text) > limit_bytes:  # a pipe has no size to check beforehand
                raise _too_large(path, limit_bytes)
            block = file.read(_BLOCK_BYTES)
        text += decoder.decode(b"", final=True).encode()
    except UnicodeDecodeError as error:
        line = text.count(b"\n") + error.object.count(b"\n", 0, error.start) + 1
        raise UserError(
            f"{path}, line {line}: byte 0x{error.object[error.start]:02x} is not {encoding.upper()}, "
            "and guessing the encoding could change the text. Save the file as UTF-8."
        ) from error
    while text.startswith(codecs.BOM_UTF8):
        del text[: len(codecs.BOM_UTF8)]
    return text


def _encoding(start: bytes) -> str:
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    # UTF-16 without a mark: the ASCII characters leave a zero in every other byte.
    even, odd = start[0:200:2], start[1:200:2]
    if odd.count(0) > len(odd) / 2:
        return "utf-16-le"
    return "utf-16-be" if even.count(0) > len(even) / 2 else "utf-8"


def _too_large(path: Path, limit_bytes: int) -> UserError:
    return UserError(f"{path}: larger than {limit_bytes / 2**20:,.0f} MiB, the limit for this kind of file.")
