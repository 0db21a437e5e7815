"""`appliance mcp`, driven by the SDK's own client over stdio. Every reply is checked for its size."""

import base64
import json
import sys
from contextlib import contextmanager
from functools import partial

from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters

from tests.support.home import CHECKOUT


def message_size(result):
    """The bytes of the JSON-RPC message that carried a result, less the pictures' own data."""
    fields = result.model_dump(mode="json", by_alias=True, exclude_unset=True)
    for block in fields["content"]:
        block.pop("data", None)
    message = {"jsonrpc": "2.0", "id": 1_000_000, "result": fields}
    return len(json.dumps(message, ensure_ascii=False, separators=(",", ":")).encode())


def fields_of(result):
    assert not result.is_error, result.content
    fields = json.loads(result.content[0].text)
    assert result.structured_content in (None, fields)
    return fields


class Agent:
    def __init__(self, portal, session, root):
        self.portal, self.session, self.root = portal, session, root

    async def _call(self, tool, arguments, **options):
        result = await self.session.call_tool(tool, arguments, **options)
        assert message_size(result) <= 10_000
        return result

    def start(self, tool, arguments, *, patience=50, heard=None):
        """A future of the result. The client gives up after `patience` seconds. Progress goes to `heard`."""

        async def hear(_done, _total, message):
            heard.append(message)

        options = {"read_timeout_seconds": patience, "progress_callback": None if heard is None else hear}
        return self.portal.start_task_soon(partial(self._call, tool, arguments, **options))

    def call(self, tool, **arguments):
        return fields_of(self.start(tool, arguments).result())

    def finish(self, tool, **arguments):
        """`call`, and then as many waits as it takes to get a verdict."""
        reply = first = self.call(tool, **arguments)
        for _ in range(5):
            if reply["verdict"]:
                return first | reply
            reply = self.call("wait_for_job", id=reply["id"], show=tool == "run_job")
        raise AssertionError(reply)

    def pages(self, tool, **arguments):
        offset = 0
        while offset is not None:
            yield (page := self.call(tool, **arguments, offset=offset))
            offset = page["next_offset"]

    def rows(self, name, tool, **arguments):
        return [row for page in self.pages(tool, **arguments) for row in page[name]]

    def see(self, tool, **arguments):
        """The text and the images, as a client that ignores structured content gets them."""
        result = self.start(tool, arguments).result()
        text, *images = result.content
        assert not result.is_error and not (images and result.structured_content), text
        return text.text, [(image.mime_type, base64.b64decode(image.data)) for image in images]

    def fault(self, tool, **arguments):
        result = self.start(tool, arguments).result()
        assert result.is_error
        return result.content[0].text


@contextmanager
def serving(root, env, arguments=("mcp",), prelude=""):
    """An `Agent` whose server runs in `root`. `prelude` is Python that the server runs first."""
    parameters = StdioServerParameters(
        command=sys.executable,
        args=["-c", f"{prelude}\nfrom appliance.cli import main\nmain()", *arguments],
        env=env | {"XDG_CONFIG_HOME": str(root / ".config"), "PYTHONPATH": str(CHECKOUT)},
        cwd=root,
    )
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(Client(parameters)) as session:
        yield Agent(portal, session, root)
