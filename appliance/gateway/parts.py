"""A `multipart/form-data` body as a run of parts, each written to its place as it arrives.

python-multipart's `FormParser` would spool each file to a temporary folder first, outside the queue's quota.
"""

from collections.abc import Callable

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from appliance.client.http.wire import MTIME_HEADER
from appliance.core.job import MAX_PATH_BYTES
from appliance.gateway.problems import Denied

Write = Callable[[bytes], None]
OpenPart = Callable[[str, bytes | None, bytes | None], Write]

NOT_MULTIPART = "the body should be multipart/form-data, with a boundary"


class Parts:
    """`open_part` is given each part's name, filename and time, and returns the function for its bytes."""

    def __init__(self, content_type: str, open_part: OpenPart) -> None:
        media_type, options = parse_options_header(content_type)
        if media_type != b"multipart/form-data" or not options.get(b"boundary"):
            raise Denied(415, NOT_MULTIPART)
        self._open_part = open_part
        self._name, self._value = bytearray(), bytearray()
        self._headers: dict[bytes, bytes] = {}
        self._ended = False
        try:
            self._parser = MultipartParser(
                options[b"boundary"],
                {
                    "on_part_begin": self._headers.clear,
                    "on_header_field": lambda data, start, end: self._name.extend(data[start:end]),
                    "on_header_value": lambda data, start, end: self._value.extend(data[start:end]),
                    "on_header_end": self._on_header_end,
                    "on_headers_finished": self._on_headers_finished,
                    "on_part_data": lambda data, start, end: self._write(data[start:end]),
                    "on_end": self._on_end,
                },
                # Each byte of a path may be percent-encoded.
                max_header_size=4 * MAX_PATH_BYTES,
            )
        except FormParserError as error:
            raise Denied(400, f"the multipart boundary is not valid: {error}") from None

    def _on_header_end(self) -> None:
        self._headers[bytes(self._name.lower())] = bytes(self._value)
        self._name.clear()
        self._value.clear()

    def _on_headers_finished(self) -> None:
        encoding = self._headers.get(b"content-transfer-encoding", b"binary")
        if encoding.lower() not in (b"binary", b"8bit", b"7bit"):
            raise Denied(400, "send each part as it is, with no Content-Transfer-Encoding")
        options = parse_options_header(self._headers.get(b"content-disposition"))[1]
        name = options.get(b"name", b"").decode(errors="replace")
        mtime = self._headers.get(MTIME_HEADER.lower().encode())
        self._write: Write = self._open_part(name, options.get(b"filename"), mtime)

    def _on_end(self) -> None:
        self._ended = True

    def feed(self, chunk: bytes) -> None:
        try:
            self._parser.write(chunk)
        except FormParserError as error:
            raise Denied(400, f"the multipart body is broken: {error}") from None

    def finish(self) -> None:
        if not self._ended:
            raise Denied(400, "the multipart body is cut off before its closing boundary")
