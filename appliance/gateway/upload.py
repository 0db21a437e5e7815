"""Take a `multipart/form-data` body into the queue as it arrives, holding only its text in memory."""

import fcntl
import os
import re
import shutil
import threading
from collections.abc import Generator
from contextlib import suppress
from typing import BinaryIO
from urllib.parse import unquote_to_bytes

from appliance.client import bringing
from appliance.client.http.wire import MTIME_HEADER
from appliance.client.local.staging import Staging, check_holder_size
from appliance.client.selection import count_entries
from appliance.climb.signed_plan import PLAN_FILE
from appliance.core.codes import Code, Refusal
from appliance.core.grant import GrantTerms
from appliance.core.job import (
    FIXED_MTIME,
    MAX_FILES,
    MAX_TEXT_BYTES,
    Request,
    check_path,
    clamp_mtime,
    current_version,
)
from appliance.gateway.access import Caller
from appliance.gateway.owners import terms_in
from appliance.gateway.parts import NOT_MULTIPART, Parts, Write
from appliance.gateway.problems import Denied, log
from appliance.gateway.quota import NAME_COST
from appliance.gateway.settings import GatewayLimits
from appliance.home.layout import Home
from appliance.home.tree import open_folder

# The entry's folder, `input/` and `job.json`.
ENTRY_COST = 3 * NAME_COST

_PREFIX = ".upload-"
_MAX_FROM_BYTES = 16 << 20


def sweep(home: Home) -> None:
    """Remove what a killed gateway left. An upload that is still arriving holds a lock, and stays."""
    with open_folder(home.queue) as queue:
        for name in os.listdir(queue):
            if name.startswith(_PREFIX):
                with suppress(OSError, RecursionError), open_folder(name, queue) as folder:
                    if os.fstat(folder).st_uid == os.geteuid():
                        fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        shutil.rmtree(name, dir_fd=queue)


def check_size(size: int, files: int, limits: GatewayLimits) -> None:
    if size > limits.upload_bytes:
        raise Denied(413, f"an upload may be at most {limits.upload_bytes} bytes (upload_bytes)")
    if files > limits.upload_files:
        raise Denied(
            413,
            f"an upload may hold {limits.upload_files} files and folders (upload_files); pack them into one",
        )


def _malformed(detail: str) -> Refusal:
    return Refusal(Code.JOB_MALFORMED, detail)


def _unquoted(data: bytes) -> str:
    return unquote_to_bytes(data).decode(errors="surrogateescape")


def _checked_path(filename: bytes | None) -> str:
    if filename is None:
        raise _malformed("a file's part needs a filename: its path under /input")
    path = _unquoted(filename)
    try:
        return check_path(path)
    except ValueError as error:
        raise _malformed(f"{path[:200]!r}: {error}") from None


def _checked_mtime(header: bytes | None) -> int:
    if header is None:
        return FIXED_MTIME
    if not re.fullmatch(rb"-?[0-9]{1,20}", header.strip()):
        raise _malformed(f"{MTIME_HEADER}: should be whole seconds since 1970")
    return clamp_mtime(int(header))


class Upload:
    """Call `begin`, `feed` for each chunk, `end_body`, `copy_more` until it is false, and `finish`.

    Always call `close`. Each of them blocks.
    """

    def __init__(self, caller: Caller, request: Request, version: int | None) -> None:
        """`version` is the `schema_version` that the sender named, if any."""
        if version and version > current_version(request.kind):
            raise _malformed(f"schema_version: a {request.kind} has no version {version}")
        self._caller, self._request, self._version = caller, request, version
        self._quota, self._limits = caller.gateway.quota, caller.limits
        # At shutdown a request is cancelled without waiting for its thread.
        self._busy = threading.Lock()
        self._parts: Parts | None = None
        self._staging: Staging | None = None
        self._file: BinaryIO | None = None
        self._copying: Generator[int, None, None] | None = None
        self._fields: dict[str, bytearray] = {}
        self._received = self._entries = 0

    def begin(self, content_type: str, length: int) -> None:
        """`length` is what the sender declared, or 0. No content type means no text and no files."""
        check_size(length, 0, self._limits)
        with self._busy:
            if content_type or length:
                self._parts = Parts(content_type, self._open_part)
            self._quota.begin(self, length + ENTRY_COST, self._limits)
            self._charge(ENTRY_COST)
            self._staging = Staging(self._caller.gateway.home, _PREFIX)
            fcntl.flock(self._staging.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def _charge(self, size: int) -> None:
        self._quota.charge(self, size, self._limits, self._discard)

    def _open_part(self, name: str, filename: bytes | None, mtime: bytes | None) -> Write:
        self._close_file()
        if name in ("file", "executable"):
            self._open_file(_checked_path(filename), _checked_mtime(mtime), executable=name == "executable")
            return self._write_file
        writers = {"text": self._write_text, "holder": self._write_holder, "from": self._write_from}
        if name not in writers:
            raise _malformed(f"{name[:80]!r} is not a known part: use text, file, executable, from or holder")
        if name in self._fields:
            raise _malformed(f"{name}: is given twice")
        self._fields[name] = bytearray()
        return writers[name]

    def _open_file(self, path: str, mtime: int, *, executable: bool) -> None:
        assert self._staging
        if self._request.kind == "grant":
            raise _malformed("a grant carries no files")
        names = 1 + len(self._staging.missing_folders(path))
        self._entries += names
        check_size(0, self._entries, self._limits)
        self._charge(names * NAME_COST)
        try:
            self._file = self._staging.create(path, executable=executable, mtime=mtime)
        except FileExistsError:
            raise _malformed(f"{path[:200]!r} is given twice, or clashes with another path") from None

    def _write_file(self, data: bytes) -> None:
        assert self._file
        self._charge(len(data))
        self._file.write(data)

    def _write_text(self, data: bytes) -> None:
        self._fields["text"] += data
        if len(self._fields["text"]) > MAX_TEXT_BYTES:
            raise Denied(413, f"text: is longer than {MAX_TEXT_BYTES} bytes; put large data in a file")

    def _write_holder(self, data: bytes) -> None:
        self._fields["holder"] += data
        check_holder_size(self._fields["holder"])

    def _write_from(self, data: bytes) -> None:
        self._fields["from"] += data
        if len(self._fields["from"]) > _MAX_FROM_BYTES:
            raise Denied(413, f"from: is longer than {_MAX_FROM_BYTES} bytes; bring fewer files")

    def _close_file(self) -> None:
        file, self._file = self._file, None
        if file:
            file.close()

    def feed(self, chunk: bytes) -> None:
        self._received += len(chunk)
        check_size(self._received, 0, self._limits)
        with self._busy:
            if not self._parts:
                raise Denied(415, NOT_MULTIPART)
            self._parts.feed(chunk)

    def end_body(self) -> None:
        with self._busy:
            if self._parts:
                self._parts.finish()
            self._close_file()
            if references := bytes(self._fields.pop("from", b"")).split(maxsplit=MAX_FILES):
                self._begin_copying(references)

    def _begin_copying(self, references: list[bytes]) -> None:
        """Earlier results count against the queue's quota, but not against the limits on an upload."""
        assert self._staging
        if self._request.kind != "job" or len(references) > MAX_FILES:
            raise _malformed(f"from: is only for a plain job, and takes at most {MAX_FILES} references")
        view = self._caller.view
        brought = bringing.choose(view, map(_unquoted, references)).files
        names = count_entries([file.path for file in brought])
        self._charge(sum(file.size for file in brought) + names * NAME_COST)
        self._copying = self._staging.bring(view, brought)
        earlier = ", ".join(dict.fromkeys(file.job_id for file in brought))
        log.info("%s asks for results of %s in %s", self._request.submitter, earlier, self._request.id)

    def copy_more(self) -> bool:
        """Copy a chunk of the earlier results. Returns False once none is left."""
        with self._busy:
            return self._copying is not None and next(self._copying, None) is not None

    def finish(self) -> None:
        with self._busy:
            staging = self._staging
            assert staging
            try:
                text = self._fields.get("text", b"").decode()
            except UnicodeDecodeError:
                raise _malformed("text: is not UTF-8; put other bytes in a file") from None
            # A holder's signature covers the version, so there the default must never change.
            version = self._version or (1 if "holder" in self._fields else self._request.schema_version)
            request = self._request.model_copy(update={"text": text, "schema_version": version})
            if request.kind == "grant":
                GrantTerms.of(request)
            self._charge(len(request.to_bytes()) + 1)
            holder_file = bytes(self._fields["holder"]) if "holder" in self._fields else None
            if holder_file is not None:
                self._charge(len(holder_file) + NAME_COST)
            self._caller.confirm()
            # Asked again, because the id that it names may have changed hands while the body arrived.
            self._caller.view.check_request(request)
            if request.kind == "climb":
                self._caller.view.check_plan(terms_in(f"input/{PLAN_FILE}", staging.descriptor))
            staging.seal(request, holder_file)
            self._quota.keep(self, lambda: self._publish(staging, request))

    def _publish(self, staging: Staging, request: Request) -> None:
        with self._caller.gateway.owners.queueing(request.id, request.submitter):
            staging.publish(request.id)

    def _discard(self) -> None:
        with suppress(OSError):
            self._close_file()
            if self._copying:
                self._copying.close()
        staging, self._staging = self._staging, None
        if staging:
            staging.close()

    def close(self) -> None:
        with self._busy:
            self._discard()
            self._quota.release(self)
            # The parser's callbacks form a cycle, which would keep the text until the next collection.
            self._fields.clear()
