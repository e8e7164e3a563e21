"""Locates the audio in a file's bytes, for the containers whose extent the libraries misjudge.

FFmpeg and libsndfile both stop at the size in a WAV or AIFF header, and neither reads every chained
Ogg file. Offsets and sizes are in bytes.
"""

import io
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import BinaryIO

TRUNCATED = "the file is truncated"
_UNWRITTEN_SIZE = "the file ends, and its header has no data size"
_STALE_SIZE = "the audio continues past the data size in the header, and was read to its end"

_MAX_CHUNK_COUNT = 1000
# Fewer bytes than this after the declared data are padding to a disk sector.
_SECTOR_SIZE = 512
# Programs that write to a pipe declare one of these sizes.
_PLACEHOLDER_SIZES = (range(0x7FFF_0000, 0x8000_0001), range(0xFFFF_0000, 1 << 32))
_METADATA_PREFIXES = (b"LIST", b"JUNK", b"id3 ", b"ID3\x03", b"ID3\x04", b"APETAGEX")
_ASF_SIGNATURE = bytes.fromhex("3026b275 8e66cf11")
_ASF_FILE_PROPERTIES_ID = bytes.fromhex("a1dcab8c 47a9cf11")

_OGG_CAPTURE_PATTERN = b"OggS\0"
_OGG_PAGE_HEADER = struct.Struct("<5sBq8xIB")
_OGG_FIRST_PAGE_FLAG, _OGG_LAST_PAGE_FLAG = 2, 4
_OGG_MAX_PAGE_SIZE = 65_307
_REVERSED_BITS = bytes(int(f"{value:08b}"[::-1], 2) for value in range(256))


@dataclass(frozen=True)
class Section:
    """A byte range that is a complete container. A file has several if they were concatenated."""

    start: int
    end: int
    # The first four bytes.
    signature: bytes
    # The true extent of the sample data in a chunked container, as file offsets.
    data_range: range | None = None
    # The size of the sample data according to the header, if that is too small.
    stale_data_size: int | None = None
    # The bytes of the correct sizes, by offset. Without them, FFmpeg parses samples as chunks.
    size_correction: dict[int, int] = field(default_factory=dict)
    # The cause of the damage at the end of the section.
    end_damage: str | None = None
    has_corrupt_pages: bool = False
    # The first audio pages are corrupt, so the first timestamp is not the start of the recording.
    has_corrupt_start: bool = False

    @property
    def is_intact(self) -> bool:
        return not (self.end_damage or self.has_corrupt_pages) and self.stale_data_size is None

    def list_header_damage(self, seconds: float) -> list[tuple[float, str]]:
        """Return `(time, cause)` pairs, given that the section decoded to `seconds` of audio."""
        if self.stale_data_size and self.data_range:
            return [(seconds * self.stale_data_size / len(self.data_range), _STALE_SIZE)]
        return [(seconds, self.end_damage)] if self.end_damage else []


class SectionReader(io.RawIOBase):
    """A view of one section. It has no name, so FFmpeg cannot guess a format by the extension."""

    def __init__(self, file: BinaryIO, section: Section) -> None:
        self._file, self._start, self._size = file, section.start, section.end - section.start
        self._position = 0
        self._size_correction = section.size_correction

    def read(self, size: int = -1, /) -> bytes:
        remaining_size = max(0, self._size - self._position)
        size = remaining_size if size < 0 else min(size, remaining_size)
        offset = self._start + self._position
        content = read_bytes(self._file, offset, size) if size else b""
        for correction_offset, value in self._size_correction.items():
            if 0 <= (index := correction_offset - offset) < len(content):
                content = content[:index] + bytes([value]) + content[index + 1 :]
        self._position += len(content)
        return content

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def seekable(self) -> bool:
        return True

    def readable(self) -> bool:
        return True


@dataclass(frozen=True)
class _ChunkLayout:
    first_chunk_offset: int
    # Unpacks to a chunk's ID and size.
    header: struct.Struct
    alignment: int
    data_id: bytes = b"data"
    # The size of the fields between the data chunk's header and its samples.
    data_prefix_size: int = 0
    size_includes_header: bool = False

    def read_chunk_header(self, file: BinaryIO, offset: int) -> tuple[bytes, int] | None:
        """Return the ID and the body size of the chunk at `offset`, or None at the file's end."""
        content = read_bytes(file, offset, self.header.size)
        if len(content) < self.header.size:
            return None
        chunk_id, size = self.header.unpack(content)
        return chunk_id, max(0, size - self.size_includes_header * self.header.size)

    def encode_size(self, body_size: int) -> bytes:
        """Encode the last field of a chunk header. A 32-bit size saturates at "unknown"."""
        size = body_size + self.size_includes_header * self.header.size
        byte_order, size_type = self.header.format[0], self.header.format[-1]
        size = min(size, 0xFFFF_FFFF) if size_type == "I" else size
        return struct.pack(byte_order + size_type, size)

    def get_next_offset(self, offset: int, body_size: int) -> int:
        return offset + self.header.size + body_size + -body_size % self.alignment


_RIFF_LAYOUT = _ChunkLayout(12, struct.Struct("<4sI"), 2)
_CHUNK_LAYOUTS = {
    b"RIFF": _RIFF_LAYOUT,
    b"RF64": _RIFF_LAYOUT,
    b"BW64": _RIFF_LAYOUT,
    b"RIFX": _ChunkLayout(12, struct.Struct(">4sI"), 2),
    b"FORM": _ChunkLayout(12, struct.Struct(">4sI"), 2, data_id=b"SSND", data_prefix_size=8),
    b"caff": _ChunkLayout(8, struct.Struct(">4sq"), 1, data_prefix_size=4),
    b"riff": _ChunkLayout(40, struct.Struct("<4s12xq"), 8, size_includes_header=True),
}


def read_bytes(file: BinaryIO, offset: int, size: int) -> bytes:
    file.seek(offset)
    return file.read(size)


def find_sections(file: BinaryIO) -> list[Section]:
    """Return the consecutive sections of the seekable `file`. There is at least one."""
    file_size = file.seek(0, io.SEEK_END)
    signature = read_bytes(file, 0, 4)
    if signature == b"OggS":
        return list(_iterate_ogg_sections(file, file_size))
    declared_file_size = _read_declared_file_size(file)
    if declared_file_size or signature not in _CHUNK_LAYOUTS:
        end_damage = TRUNCATED if file_size < declared_file_size else None
        return [Section(0, file_size, signature, end_damage=end_damage)]
    sections, start = [], 0
    while start < file_size:
        header = read_bytes(file, start, 12)
        end = start + 8 + int.from_bytes(header[4:8], "big" if signature == b"FORM" else "little")
        next_header = read_bytes(file, end, 12)
        if next_header[:4] != signature or next_header[8:] not in (b"WAVE", b"AIFF", b"AIFC"):
            end = file_size
        sections.append(_locate_sample_data(file, Section(start, end, signature)))
        start = end
    return sections


def _read_declared_file_size(file: BinaryIO) -> int:
    """Return the size in an AVI or ASF header, or 0. FFmpeg does not report their truncation."""
    header = read_bytes(file, 0, 4096)
    if (header[:4], header[8:12]) == (b"RIFF", b"AVI "):
        return 8 + int.from_bytes(header[4:8], "little")
    if header.startswith(_ASF_SIGNATURE) and (index := header.find(_ASF_FILE_PROPERTIES_ID)) > 0:
        return int.from_bytes(header[index + 40 : index + 48], "little")
    return 0


def _locate_sample_data(file: BinaryIO, section: Section) -> Section:
    layout = _CHUNK_LAYOUTS[section.signature]
    offset, rf64_size_offset = section.start + layout.first_chunk_offset, None
    for _ in range(_MAX_CHUNK_COUNT):
        if offset >= section.end or not (chunk := layout.read_chunk_header(file, offset)):
            break
        chunk_id, size = chunk
        body_start = offset + layout.header.size
        if chunk_id == b"ds64":
            rf64_size_offset = body_start + 8
        if chunk_id == layout.data_id:
            data_start = body_start + layout.data_prefix_size
            if chunk_id == b"SSND":
                data_start += int.from_bytes(read_bytes(file, body_start, 4), "big")
            if rf64_size_offset:
                size = int.from_bytes(read_bytes(file, rf64_size_offset, 8), "little")
            declared_size = max(0, body_start + size - data_start)
            section = _verify_data_size(file, section, layout, data_start, declared_size)
            if section.is_intact or not section.data_range:
                return section
            size = section.data_range.stop - body_start
            encoded = size.to_bytes(8, "little") if rf64_size_offset else layout.encode_size(size)
            size_offset = rf64_size_offset or body_start - len(encoded)
            correction = dict(enumerate(encoded, size_offset))
            if section.signature == b"FORM":
                form_size = layout.encode_size(section.end - section.start - layout.header.size)
                correction |= enumerate(form_size, section.start + 4)
            return replace(section, size_correction=correction)
        offset = layout.get_next_offset(offset, size)
    return section


def _verify_data_size(
    file: BinaryIO, section: Section, layout: _ChunkLayout, data_start: int, declared_size: int
) -> Section:
    """Accept `declared_size` only if no samples follow it. Otherwise, use the section's end."""
    declared_end = data_start + declared_size
    # A 32-bit size wraps around at 4 GiB.
    for end in range(declared_end, section.end + 1, 1 << 32):
        padding_size = -(end - data_start) % layout.alignment
        if (end > data_start and section.end - end < _SECTOR_SIZE) or any(
            _is_metadata(file, layout, offset, section.end) for offset in {end, end + padding_size}
        ):
            stale_size = declared_size if end > declared_end else None
            return replace(section, data_range=range(data_start, end), stale_data_size=stale_size)
    section = replace(section, data_range=range(data_start, section.end))
    if 0 < declared_size < section.end - data_start:
        return replace(section, stale_data_size=declared_size)
    is_unwritten = not 0 < declared_size < 1 << 62 or any(
        declared_size in sizes for sizes in _PLACEHOLDER_SIZES
    )
    return replace(section, end_damage=_UNWRITTEN_SIZE if is_unwritten else TRUNCATED)


def _is_metadata(file: BinaryIO, layout: _ChunkLayout, offset: int, end: int) -> bool:
    """Return whether the bytes from `offset` to `end` are tags, or a valid sequence of chunks."""
    for index in range(_MAX_CHUNK_COUNT):
        if offset == end or (index and -layout.alignment < end - offset < _SECTOR_SIZE):
            return True
        if offset > end:
            break
        if read_bytes(file, offset, 8).startswith(_METADATA_PREFIXES):
            return True
        chunk = layout.read_chunk_header(file, offset)
        if chunk is None or not all(32 <= character < 127 for character in chunk[0]):
            break
        offset = layout.get_next_offset(offset, chunk[1])
    return False


def _iterate_ogg_sections(file: BinaryIO, file_size: int) -> Iterator[Section]:
    """Yield each link of an Ogg chain."""
    section = Section(0, file_size, b"OggS")
    offset, previous_flags, has_audio = 0, _OGG_FIRST_PAGE_FLAG, False

    def end_section(end: int) -> Section:
        is_complete = previous_flags & _OGG_LAST_PAGE_FLAG
        return replace(section, end=end, end_damage=None if is_complete else TRUNCATED)

    while offset < file_size:
        if (page := _read_ogg_page(file, offset)) is None:
            if not previous_flags & _OGG_LAST_PAGE_FLAG:
                section = replace(
                    section,
                    has_corrupt_pages=True,
                    has_corrupt_start=section.has_corrupt_start or not has_audio,
                )
            index = read_bytes(file, offset + 1, _OGG_MAX_PAGE_SIZE).find(_OGG_CAPTURE_PATTERN)
            offset += 1 + index if index >= 0 else _OGG_MAX_PAGE_SIZE - len(_OGG_CAPTURE_PATTERN)
            continue
        page_size, flags, granule_position = page
        # The first pages of multiplexed streams are adjacent, and belong to one link.
        if flags & ~previous_flags & _OGG_FIRST_PAGE_FLAG:
            yield end_section(offset)
            section, has_audio = Section(offset, file_size, b"OggS"), False
        offset, previous_flags = offset + page_size, flags
        has_audio |= granule_position > 0
    yield end_section(file_size)


def _read_ogg_page(file: BinaryIO, offset: int) -> tuple[int, int, int] | None:
    """Return the size, flags and granule position of the page at `offset`, or None if invalid."""
    header = read_bytes(file, offset, _OGG_PAGE_HEADER.size)
    if len(header) < _OGG_PAGE_HEADER.size or not header.startswith(_OGG_CAPTURE_PATTERN):
        return None
    _, flags, granule_position, checksum, segment_count = _OGG_PAGE_HEADER.unpack(header)
    segment_sizes = file.read(segment_count)
    page = header[:22] + bytes(4) + header[26:] + segment_sizes + file.read(sum(segment_sizes))
    # Ogg's CRC is zlib's with the bit order reversed, and without the two inversions.
    reversed_crc = zlib.crc32(page.translate(_REVERSED_BITS), 0xFFFF_FFFF) ^ 0xFFFF_FFFF
    is_valid = int(f"{reversed_crc:032b}"[::-1], 2) == checksum
    return (len(page), flags, granule_position) if is_valid else None
