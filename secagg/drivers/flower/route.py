"""One exchange of messages over a grid."""

import time
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, Self

import msgspec
from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from secagg.drivers.flower import wire
from secagg.errors import BadMessage, PeerError, UsageError
from secagg.parties.messages import Request, asks_input
from secagg.parties.refusals import error_from

_POLL_SECONDS = 1.0
# Unmasking takes a node no time, so a straggler is waited for longer only if it is needed.
_UNMASK_SECONDS = 60.0


class GridRoute(NamedTuple):
    """A `Route` whose handler is a message type, and whose task is `content`."""

    grid: Grid
    handler: str
    timeout: float | None
    group_id: str = ""
    ttl: float | None = None
    content: RecordDict | None = None
    renumbers: bool = True

    def nodes(self) -> Iterable[int]:
        return self.grid.get_node_ids()

    def channel(self, node: int) -> tuple[str, bytes]:
        return wire.channel(node)

    def name(self, node: int, owner: object = None) -> str:
        return f"node {node}, {owner}" if owner else f"node {node}"

    def context(self, run_config: bytes, spec: bytes) -> bytes:
        content = self.content or RecordDict()
        if wire.RECORD in content:
            raise UsageError(f"the record name {wire.RECORD!r} is reserved")
        return wire.round_context(self.handler, self.group_id, run_config, spec, content)

    def unmasking(self) -> list[Self]:
        if self.timeout is not None and self.timeout <= _UNMASK_SECONDS:
            return [self]
        return [self._replace(timeout=_UNMASK_SECONDS), self]

    def exchange(
        self, requests: Mapping[int, Request], at_once: int | None = None
    ) -> Iterator[tuple[int, bytes | PeerError]]:
        content = self.content if any(map(asks_input, requests.values())) else None
        messages = [
            Message(
                RecordDict(
                    {**(content or {}), wire.RECORD: wire.pack(msgspec.msgpack.encode(one))}
                ),
                node,
                self.handler,
                group_id=self.group_id,
                ttl=self.ttl,
            )
            for node, one in requests.items()
        ]
        replies: Iterable[Message] = ()
        if at_once is not None and len(messages) > at_once:
            replies = self._pulled(messages, at_once)
        elif messages:
            replies = self.grid.send_and_receive(messages, timeout=self.timeout)
        for reply in replies:
            # The SuperLink answers in its own name for a node that is gone.
            if reply.metadata.src_node_id in requests:
                yield reply.metadata.src_node_id, _payload(reply)

    def _pulled(self, messages: list[Message], at_once: int) -> Iterator[Message]:
        """Unlike `send_and_receive`, leave each reply with the SuperLink until it is wanted."""
        awaited, started = set(self.grid.push_messages(messages)), time.monotonic()
        while True:
            # Time spent on earlier replies must not cost those that came in meanwhile.
            late = self.timeout is not None and time.monotonic() - started >= self.timeout
            ids = list(awaited)
            for start in range(0, len(ids), at_once):
                for reply in self.grid.pull_messages(ids[start : start + at_once]):
                    awaited.discard(reply.metadata.reply_to_message_id)
                    yield reply
            if late or not awaited:
                return
            time.sleep(_POLL_SECONDS)


def _payload(reply: Message) -> bytes | PeerError:
    if reply.has_error():
        return error_from(reply.error.reason)
    try:
        return wire.unpack(reply.content)
    except BadMessage as error:
        return error
