"""The library itself, as an aggregator for the conformance suite."""

from contextlib import suppress

import secagg


def carry(parties, lost=()):
    """Play a committee round."""
    server = parties.server
    while not server.done:
        for index, request in server.requests():
            server.receive(index, parties.members[index].respond(request))
        for sender in parties.senders if server.phase == "input" else ():
            if sender not in lost:
                with suppress(secagg.BadMessage):
                    server.take(parties.message(sender, server.call))
        server.advance()
    return server.result


def aggregate(scenario):
    if scenario.cheats:
        return carry(scenario.committee_parties())
    inputs, common = scenario.inputs, {"threat": scenario.threat, "drop": scenario.drop}
    if scenario.committee:
        common |= {"committee": scenario.committee, "min_contributors": scenario.min_senders}
    tensors = {"bound": scenario.bound, "precision": scenario.precision, "clip": scenario.clip}
    match scenario.kind:
        case "sum":
            return secagg.secure_sum(inputs, **tensors, **common)
        case "mean":
            return secagg.secure_mean(inputs, **tensors, **common)
        case "weighted mean":
            weights = {"weights": scenario.weights, "max_weight": scenario.max_weight}
            return secagg.secure_mean(inputs, **weights, **tensors, **common)
        case "bitmap union":
            return secagg.secure_union(inputs, scenario.universe, **common)
        case "sketch union":
            sketch = {"capacity": scenario.capacity, "max_length": scenario.max_length}
            return secagg.secure_union(inputs, **sketch, **common)
    return secagg.secure_histogram(inputs, scenario.universe, scenario.bound, **common)
