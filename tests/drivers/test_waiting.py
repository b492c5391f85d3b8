"""A loop of one's own that waits for an absent member."""

import pytest

import secagg


@pytest.mark.parametrize("dropout", [None, 0.2])
def test_only_a_sum_of_everyone_is_asked_for_again(monkeypatch, tmp_path, dropout):
    identities = [secagg.Identity.generate() for _ in range(5)]
    roster, codec = [me.public for me in identities], secagg.codecs.Sum(0.0)
    threat, away, pauses, inputs = secagg.Threat.malicious(dropout=dropout), set(), [], []
    members = [secagg.Member(me, ledger=tmp_path) for me in identities]
    policy, series = (
        secagg.Policy(roster, codec, threat=threat),
        secagg.Series(roster, threat=threat),
    )

    def sleep(seconds):
        pauses.append(seconds)
        if len(pauses) == 3:
            away.clear()

    def play(context):
        def exchange(requests):
            return {
                i: members[i].respond(
                    x, policy, lambda i=i: inputs.append(i) or 1.0, context=context
                )
                for i, x in requests.items()
                if i not in away
            }

        return secagg.run_patiently(series, codec, exchange, context=context).value

    monkeypatch.setattr("time.sleep", sleep)
    assert play(b"1") == 5
    away.update([3, 4])
    if dropout:
        with pytest.raises(secagg.TooFewClients):
            play(b"2")
        assert not pauses
    else:
        assert play(b"2") == 5 and len(pauses) == 3 and inputs.count(0) == 3


@pytest.mark.parametrize("patience", [-1, float("nan"), "60", None, True])
def test_patience_is_a_number_of_seconds(patience):
    series = secagg.Series(3, threat=secagg.Threat.curious())
    with pytest.raises(secagg.UsageError, match="seconds"):
        secagg.run_patiently(series, secagg.codecs.Sum(0.0), dict, patience=patience)
