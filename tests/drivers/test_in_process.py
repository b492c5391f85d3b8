import weakref

import numpy as np
import pytest
import torch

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
    with pytest.raises(
        TooFewClients, match="fewer than 4 good" if phase == "unmask" else "4 are needed"
    ):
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
        ({"inputs": []}, "no inputs"),
        ({"inputs": [1.0, 2.0]}, "min_contributors=2"),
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
    mean = secagg.secure_mean(inputs, clients=6, weights=weights, max_weight=1).value
    assert mean[0] == pytest.approx(1)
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


@pytest.mark.parametrize("clients", [None, 3])
@pytest.mark.parametrize("view", [torch.nn.Module.state_dict, lambda m: [m.weight.T]])
def test_a_generator_may_train_one_model_for_every_client(clients, view):
    model = torch.nn.Linear(1, 1, bias=False)

    def trained():
        for value in (1.0, 2.0, 6.0):
            torch.nn.init.constant_(model.weight, value)
            yield view(model)

    mean = secagg.secure_mean(trained(), clients=clients).value
    assert mean["weight" if isinstance(mean, dict) else 0].item() == 3


def test_a_generator_may_refill_one_array_or_set():
    array, items = np.zeros(1), set()
    weighted = (array.fill(x) or codecs.Weighted((array,), x) for x in (1, 2, 5))
    mean = secagg.simulate(codecs.WeightedMean((array,), max_weight=5), weighted).value
    assert (mean.value[0].tolist(), mean.weight) == (pytest.approx([3.75]), 8)
    sets = (items.clear() or items.add(x) or items for x in range(3))
    assert secagg.secure_union(sets, universe=3).value == {0, 1, 2}


@pytest.mark.parametrize("weights", [{0: 10, 1: 10, 2: 10}, {30, 2, 100}])
def test_weights_that_are_not_in_the_order_of_the_inputs_are_refused(weights):
    with pytest.raises(UsageError, match="in the inputs' order"):
        secagg.secure_mean([1.0, 2.0, 3.0], weights=weights, max_weight=100)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: secure_sum(np.array(1.0)), "one input per client"),
        (lambda: secure_sum([1.0] * 4, drop=np.array([1, 2])), "drop maps"),
        (lambda: secure_sum([1.0] * 4, drop={1: np.array([1, 2])}), "not one of the phases"),
        (lambda: secagg.ideal_sum(codecs.Sum(1.0), [1.0] * 3), "needs a Round"),
    ],
)
def test_an_argument_of_the_wrong_kind_is_a_usage_error(call, cause):
    with pytest.raises(UsageError, match=cause):
        call()
