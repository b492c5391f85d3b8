import logging

import pytest

from secagg.errors import Reason, Refusal
from secagg.parties.refusals import error_from, refusal_for

LOG = logging.getLogger("secagg")


@pytest.mark.parametrize("reason", Reason)
def test_a_reason_arrives_with_its_sentence_and_the_text_stays_in_the_log(caplog, reason):
    sent = refusal_for(Refusal("ward-7").because(reason), LOG)
    assert "ward-7" not in sent and "ward-7" in caplog.text
    assert error_from(sent).reason is reason and str(error_from(sent)) == reason.sentence != ""


@pytest.mark.parametrize("sent", ["secagg: newer: \x1b[2J", "\x1b" * 5_000, None, {"a": 1}])
def test_any_other_refusal_is_cut_and_escaped(sent):
    error = error_from(sent)
    assert error.reason is Reason.FAILED and len(str(error)) < 1_100 and str(error).isprintable()
