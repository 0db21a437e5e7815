"""The pictures in an exact problem's answer. A candidate drew them, so they are only ever shown as images."""

import base64
import struct
from dataclasses import dataclass

from appliance.client import Client
from appliance.core.canonical import digest_bytes
from appliance.core.codes import ApplianceError
from appliance.core.verdict import Output

MAX_PICTURES = 4
MAX_PICTURE_BYTES = 1 << 20
MAX_PNG_SIDE = 4096

_TYPES = {".svg": "image/svg+xml", ".png": "image/png"}
_PNG_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"


@dataclass(frozen=True)
class Picture:
    """Either a `data:` URI, or the `fault` that keeps the file from being shown."""

    path: str
    uri: str | None = None
    fault: str | None = None


def _is_modest_png(data: bytes) -> bool:
    size = data[len(_PNG_START) :][:8]
    return data.startswith(_PNG_START) and len(size) == 8 and max(struct.unpack(">II", size)) <= MAX_PNG_SIDE


def _read(client: Client, job_id: str, output: Output) -> Picture:
    path, media_type = output.path, _TYPES[output.path[-4:].lower()]
    if output.size > MAX_PICTURE_BYTES:
        return Picture(path, fault=f"it is larger than {MAX_PICTURE_BYTES} bytes")
    try:
        data = client.read_bytes(job_id, path, MAX_PICTURE_BYTES)
    except ApplianceError:
        return Picture(path, fault="it cannot be read, and may have been pruned")
    if digest_bytes(data) != output.digest:
        return Picture(path, fault="it is not the file on record")
    if media_type == "image/png" and not _is_modest_png(data):
        return Picture(path, fault=f"it is not a PNG of at most {MAX_PNG_SIDE} pixels a side")
    return Picture(path, uri=f"data:{media_type};base64,{base64.b64encode(data).decode()}")


def read_pictures(client: Client, job_id: str, answer: list[Output]) -> list[Picture]:
    """The first few SVG and PNG files of an answer, each checked against its digest."""
    drawn = [output for output in answer if output.path[-4:].lower() in _TYPES]
    return [_read(client, job_id, output) for output in drawn[:MAX_PICTURES]]
