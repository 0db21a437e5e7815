"""A job's results as a model can take them in: text in pages, pictures as images, other bytes not at all."""

import base64
import codecs
import re
from contextlib import suppress

from mcp_types import ImageContent

from appliance.client import Client, JobState, NotFound
from appliance.core.results import is_unfinished
from appliance.core.verdict import Output
from appliance.home.bounded import TooLong, join_bounded
from appliance.mcp.sizes import ROOM, Result, cost, first_that_fit, most_that_fit, present

# The key of a result under which its images wait to become content of their own.
IMAGES = "images"

PAGE_BYTES = 8 << 10
MAX_PICTURE_BYTES = 3 << 20
# What one run shows unasked.
_SHOWN_PICTURES, _SHOWN_PICTURE_BYTES = 4, 1 << 20
_STREAMS_BYTES, _STDERR_BYTES, _LEAST_BYTES, _LIST_BYTES = 5000, 2000, 500, 1200

_PICTURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
}
_PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp")
_NOT_TEXT = re.compile("[\x00-\x07\x0e-\x1a\x1c-\x1f\udc80-\udcff]")


def _read(client: Client, job_id: str, path: str, offset: int, size: int) -> bytes:
    data = bytearray()
    for chunk in client.read(job_id, path, offset):
        data += chunk
        if len(data) >= size:
            break
    return bytes(data[:size])


def _picture_type(data: bytes) -> str | None:
    return next((name for name, start in _PICTURES.items() if re.match(start, data, re.DOTALL)), None)


def _image(data: bytes, media_type: str) -> ImageContent:
    return ImageContent(type="image", data=base64.b64encode(data).decode(), mime_type=media_type)


def _is_binary(data: bytes) -> bool:
    """Text may hold a stray control character, or the accents of another encoding."""
    return len(_NOT_TEXT.findall(data.decode(errors="surrogateescape"))) > max(4, len(data) // 8)


def read_page(client: Client, job_id: str, path: str, offset: int, size: int) -> Result:
    """Up to `size` bytes of a text from `offset`, a whole picture, or where to get any other file."""
    size = min(size, ROOM)
    data = _read(client, job_id, path, offset, size + 1)
    if offset == 0 and (media_type := _picture_type(data)):
        try:
            data = join_bounded(client.read(job_id, path), MAX_PICTURE_BYTES)
        except TooLong:
            return _elsewhere(f"{path} is a picture of more than {MAX_PICTURE_BYTES} bytes")
        return {"picture": path, "size": len(data), "next_offset": None, IMAGES: [_image(data, media_type)]}
    if _is_binary(data):
        return _elsewhere(f"{path} is binary")

    def page(count: int) -> Result:
        decoder, more = codecs.getincrementaldecoder("utf-8")("backslashreplace"), len(data) > count
        text = decoder.decode(data[:count], final=not more)
        # A character that the limit cuts in two starts the next page.
        return {"text": text, "next_offset": offset + count - len(decoder.getstate()[0]) if more else None}

    return page(most_that_fit(size, ROOM, page))


def _elsewhere(reason: str) -> Result:
    way = "fetch_results saves its exact bytes, and run_job's from_jobs hands it to another job"
    return {"text": "", "next_offset": None, "note": f"{reason}, so it is not shown: {way}."}


def _excerpt(client: Client, job_id: str, stream: Output, budget: int) -> str:
    """A stream in at most about `budget` bytes of JSON: all of it, or its start and its end."""
    try:
        head = _read(client, job_id, stream.path, 0, budget)
        start = max(0, stream.size - budget)
        tail = _read(client, job_id, stream.path, start, budget) if start else head
    except NotFound:
        return "[gone: it may have been pruned]"
    if _is_binary(head):
        return f"[{stream.size} binary bytes: fetch_results saves them]"
    text, half = head.decode(errors="backslashreplace"), budget // 2
    if not start and cost(text) <= budget:
        return text
    while True:
        gap = f"\n[{stream.size - 2 * half} bytes left out: read_result has them from offset {half}]\n"
        text = head[:half].decode(errors="replace") + gap + tail[len(tail) - half :].decode(errors="replace")
        if 2 * half < stream.size and cost(text) <= budget + len(gap) + 4:
            return text
        half = half * 3 // 4


def stderr_end(client: Client, state: JobState) -> str | None:
    """The end of a run's stderr, or None if that is held, pruned or another agent's."""
    if not (stream := next((file for file in state.results if file.path == "stderr"), None)):
        return None
    try:
        data = _read(client, state.id, "stderr", max(0, stream.size - _STDERR_BYTES), _STDERR_BYTES)
    except NotFound:
        return None
    text = data.decode(errors="replace")
    return text[len(text) - most_that_fit(len(text), _STDERR_BYTES, lambda count: text[-count:]) :]


def _pictures(client: Client, job_id: str, files: list[Output]) -> dict[str, ImageContent]:
    named = [
        file
        for file in files
        if file.path.lower().endswith(_PICTURE_SUFFIXES) and file.size <= _SHOWN_PICTURE_BYTES
    ]
    found = {}
    for file in named[:_SHOWN_PICTURES]:
        with suppress(NotFound):
            data = _read(client, job_id, file.path, 0, _SHOWN_PICTURE_BYTES)
            if media_type := _picture_type(data):
                found[file.path[-150:]] = _image(data, media_type)
    return found


def show_run(client: Client, job_id: str, outputs: list[Output]) -> Result:
    """A run's streams, the names of its files and its first pictures, in about 7 kB of text at most."""
    streams = {
        output.path: output for output in outputs if output.path in ("stdout", "stderr") and output.size
    }
    files = [output for output in outputs if output.path.startswith("output/")]
    # stderr gets its share, and whatever stdout does not need.
    room = max(_STDERR_BYTES, _STREAMS_BYTES - (streams["stdout"].size if "stdout" in streams else 0))
    stderr = _excerpt(client, job_id, streams["stderr"], room) if "stderr" in streams else ""
    room = max(_LEAST_BYTES, _STREAMS_BYTES - cost(stderr))
    stdout = _excerpt(client, job_id, streams["stdout"], room) if "stdout" in streams else ""
    # Half a picture would be no valid image, so only whole files are shown.
    pictures = _pictures(client, job_id, files)
    files += [output for output in outputs if is_unfinished(output.path)]
    listed = first_that_fit(({"path": file.path, "size": file.size} for file in files), _LIST_BYTES)
    return {
        "stdout": stdout,
        "stderr": stderr,
        "outputs": listed,
        "outputs_not_listed": len(files) - len(listed),
        "pictures": list(pictures),
        IMAGES: list(pictures.values()),
    } | present(next_page=len(listed) < len(files) and "Call wait_for_job without `show` for all outputs.")
