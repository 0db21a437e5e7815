"""Showing a job while it is followed: what it waits for, what it prints and how it ends."""

import codecs
import re
import sys
from collections.abc import Callable, Iterable

from appliance.cli.common import note, note_warning
from appliance.cli.progress import Ticker
from appliance.client import Client, JobState, Verdict, advice
from appliance.client.fetch import unfinished_warnings
from appliance.client.held import held_standing
from appliance.client.views import Stream
from appliance.core.text import printable


def outcome(verdict: Verdict) -> str:
    return printable(f"{verdict.code}  {verdict.detail}")


def note_advice(client: Client, state: JobState) -> None:
    if said := state.verdict and advice.next_step(client, state.id, state.verdict):
        note(printable(said))


def note_unfinished(job_id: str, paths: Iterable[str]) -> None:
    for warning in unfinished_warnings(job_id, paths):
        note_warning(warning)


class StreamWriter:
    """Passes on one of a job's streams: the exact bytes, unless a terminal would obey them."""

    def __init__(self, *, to_stderr: bool = False) -> None:
        self._stream = sys.stderr if to_stderr else sys.stdout
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")

    def write(self, chunk: bytes, *, final: bool = False) -> None:
        if self._stream.isatty():
            text = self._decoder.decode(chunk, final)
            self._stream.write(re.sub(r"[^\t\n]+", lambda match: printable(match[0]), text))
        else:
            self._stream.buffer.write(chunk)
        self._stream.flush()

    def finish(self) -> None:
        self.write(b"", final=True)


def show_stream(chunks: Iterable[bytes], *, to_stderr: bool = False) -> None:
    writer = StreamWriter(to_stderr=to_stderr)
    for chunk in chunks:
        writer.write(chunk)
    writer.finish()


class Narrator:
    """Follows one job, and tells `announce` its verdict as soon as it has one.

    With `is_run` it passes on the job's streams, and says at once if a person must approve the job.
    """

    def __init__(
        self, client: Client, announce: Callable[[Verdict], object], *, is_run: bool = False
    ) -> None:
        self._client, self._announce = client, announce
        self._is_run = self._asks = is_run
        self._ticker, self._held_standing = Ticker(), ""
        self._writers = {"stdout": StreamWriter(), "stderr": StreamWriter(to_stderr=True)}
        self.verdict: Verdict | None = None

    def follow(self, job_id: str, timeout: float | None, *, until_released: bool) -> JobState:
        """`Client.watch`, shown."""
        with self._ticker:
            return self._client.watch(
                job_id,
                timeout,
                on_state=self._show,
                on_output=self._write if self._is_run else None,
                until_released=until_released,
            )

    def _write(self, stream: Stream, chunk: bytes) -> None:
        self._ticker.clear()
        self._writers[stream].write(chunk)

    def _show(self, state: JobState) -> None:
        if state.verdict:
            self._show_end(state, state.verdict)
        elif self._asks and state.waits_for == "person":
            self._asks = False
            self._ticker.clear()
            note(advice.standing(state))
        elif self._is_run and state.admission and not state.admission.held:
            self._ticker.clear()
        else:
            self._ticker.show(lambda: advice.describe_wait(self._client, state))

    def _show_end(self, state: JobState, verdict: Verdict) -> None:
        self._ticker.clear()
        for writer in self._writers.values():
            writer.finish()
        if not self.verdict:
            self.verdict = verdict
            self._announce(verdict)
            sys.stdout.flush()
        if verdict.held and (standing := held_standing(state)) != self._held_standing:
            self._held_standing = standing
            note(printable(standing))
