"""One exchange of messages over a grid."""

import time
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import msgspec
from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from secagg.drivers.flower import wire
from secagg.errors import BadMessage, PeerError
from secagg.parties.refusals import error_from

_POLL_SECONDS = 1.0


class Route(NamedTuple):
    grid: Grid
    message_type: str
    timeout: float | None
    group_id: str = ""
    ttl: float | None = None

    def exchange(
        self,
        requests: Mapping[int, wire.Request],
        content: RecordDict | None = None,
        at_once: int | None = None,
    ) -> Iterator[tuple[int, bytes | PeerError]]:
        """Yield each node's reply. With `at_once`, no more than so many are held at a time."""
        messages = [
            Message(
                RecordDict(
                    {**(content or {}), wire.RECORD: wire.pack(msgspec.msgpack.encode(one))}
                ),
                node,
                self.message_type,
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
