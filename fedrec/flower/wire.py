"""How a task travels in Flower's messages."""

from typing import Annotated, Any

import msgspec

from fedrec.federation.terms import Terms

HANDLER = "fedrec"
MESSAGE_TYPE = f"train.{HANDLER}"
# Reports have a handler of their own, since a node has other peers and another threat for them.
REPORT_HANDLER = "fedrec_report"
REPORT_TYPE = f"train.{REPORT_HANDLER}"
RECORD = "task"


class Shape(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """All that a node needs for the codec. It comes with every phase; the task comes once."""

    dense: Annotated[int, msgspec.Meta(ge=0, le=2**26)]
    union: Annotated[int, msgspec.Meta(ge=1)] | None  # None while the union itself is formed

    def codec(self, terms: Terms) -> Any:
        return terms.union_codec() if self.union is None else terms.update_codec(self.union)


class ReportShape(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A report's codec follows from its period and the public folder."""

    period: int
