import weakref

import numpy as np
import pytest

import secagg
from secagg import Threat, TooFewClients, UsageError, codecs, secure_sum

PHASES = ["keys", "shares", "input", "confirm", "unmask"]


def powers_of_two(count):
    return [np.array([2**index]) for index in range(count)]


@pytest.mark.parametrize("threat", [Threat.malicious(), Threat.curious(0.3, 0.3)])
@pytest.mark.parametrize("phase", PHASES)
def test_an_input_counts_once_it_has_been_sent(phase, threat):
    done = secure_sum(powers_of_two(5), drop={3: phase}, threat=threat)
    sent = phase in ("confirm", "unmask")
    assert done.included == ([0, 1, 2, 3, 4] if sent else [0, 1, 2, 4])
    assert done.value.tolist() == [31 if sent else 23]


@pytest.mark.parametrize("phase", PHASES)
def test_too_many_dropouts_abort(phase):
    with pytest.raises(TooFewClients, match="4 are needed"):
        secure_sum(powers_of_two(5), drop={0: phase, 1: phase})


def test_a_sparse_round_recovers_its_dropouts_and_costs_less():
    inputs, threat = powers_of_two(32), Threat.curious(0.05, 0.1)
    done = secure_sum(inputs, threat=threat, drop={0: "keys", 1: "shares", 2: "input"})
    assert done.value.tolist() == [2**32 - 8]
    assert done.cost.total.sent < secure_sum(inputs).cost.total.sent / 3
    with pytest.raises(TooFewClients):
        secure_sum(inputs, threat=threat, drop=dict.fromkeys(range(4), "input"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"inputs": []}, "number of clients"),
        ({"inputs": [1.0, 2.0]}, "number of clients"),
        ({"inputs": {"w": 1.0}}, "one input per client"),
        ({"drop": {3: "input"}}, "client in drop"),
        ({"drop": {0: "inputs"}}, "not one of the phases"),
        ({"drop": [0]}, "drop maps"),
        ({"threat": "curious"}, "Threat"),
        ({"clients": 4}, "fewer inputs"),
        ({"inputs": [1.0] * 4, "clients": 3}, "more inputs"),
    ],
)
def test_a_wrong_call_is_refused_with_its_cause(arguments, cause):
    with pytest.raises(UsageError, match=cause):
        secure_sum(**{"inputs": [1.0] * 3, **arguments})


def test_cost_counts_the_packed_width_on_both_sides():
    cost = secure_sum([np.zeros(80_000, np.uint8)] * 4).cost
    assert list(cost.server) == PHASES
    assert 100_000 < cost.clients[0]["input"].sent < 100_300  # 10 bits a value
    assert cost.server.total.received == sum(client.total.sent for client in cost.clients)
    assert cost.server.total.sent == sum(client.total.received for client in cost.clients)
    assert cost.total.cpu > 0


@pytest.mark.parametrize("weights", [None, [1] * 6])
def test_a_generator_of_inputs_is_held_one_at_a_time(weights):
    made, most_alive = [], []

    def make():
        most_alive.append(sum(reference() is not None for reference in made))
        value = np.ones(10)
        made.append(weakref.ref(value))
        return value

    inputs = (make() for _ in range(6))
    assert secagg.secure_mean(inputs, clients=6, weights=weights, max_weight=1).value[0] == 1
    assert max(most_alive) == 0


@pytest.mark.parametrize("threads", [1, 3])
def test_the_protocol_and_the_ideal_sum_agree_bit_for_bit_over_several_blocks(threads):
    rng = np.random.default_rng(0)
    inputs = [
        {"w": rng.uniform(-8, 8, 2**20 + 5).astype(np.float32), "n": rng.integers(0, 2**32, 3)}
        for _ in range(4)
    ]
    codec = codecs.Sum(inputs[0])
    real = secagg.simulate(codec, inputs, drop={3: "input"}, threads=threads).value
    ideal = secagg.ideal_sum(secagg.Round(4, codec, threat=Threat.curious()), inputs[:3])
    assert real["w"].tobytes() == ideal["w"].tobytes()
    assert real["n"].tolist() == sum(value["n"] for value in inputs[:3]).tolist()
