"""One exchange of messages over a grid."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import msgspec
from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from secagg.drivers.flower import wire
from secagg.drivers.refusals import error_from
from secagg.errors import BadMessage, PeerError


class Route(NamedTuple):
    grid: Grid
    message_type: str
    timeout: float | None
    group_id: str = ""
    ttl: float | None = None

    def exchange(
        self, requests: Mapping[int, wire.Request], content: RecordDict | None = None
    ) -> Iterator[tuple[int, bytes | PeerError]]:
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
        if messages:
            for reply in self.grid.send_and_receive(messages, timeout=self.timeout):
                # The SuperLink answers in its own name for a node that is gone.
                if reply.metadata.src_node_id in requests:
                    yield reply.metadata.src_node_id, _payload(reply)


def _payload(reply: Message) -> bytes | PeerError:
    if reply.has_error():
        return error_from(reply.error.reason)
    try:
        return wire.unpack(reply.content)
    except BadMessage as error:
        return error
