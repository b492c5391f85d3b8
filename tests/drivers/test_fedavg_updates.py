"""What a FedAvg node sends under its settings, and what the server makes of the sum."""

import numpy as np
import pytest

from secagg import InputError, Member, Privacy, Threat, UsageError
from secagg.codecs import ClippedMean, ModelMean, Setting, Sum
from secagg.parties.fedavg.clipping import ClippedUpdateMean, NormLimit
from secagg.parties.fedavg.private_run import PrivateRun
from secagg.parties.fedavg.settings import NodeSettings, training_mean
from secagg.parties.fedavg.update import NEUTRAL, Update, UpdateMean
from secagg.parties.fedavg.variances import variances_in
from secagg.parties.introductions import Attendance
from secagg.parties.trust import Trust
from tests.drivers.classroom import ONE_MAY_DROP, Classroom, fails
from tests.drivers.federation import identities, summed

MODEL = {"w": np.ones(2, np.float32)}
EXACT = UpdateMean("train", MODEL)
BUDGET = Privacy(8, 1e-5)
SETTING = Setting(4, 4, b"salt")


def update(value, weight=1):
    return Update({"w": np.full(2, value, np.float32)}, weight, {"loss": value})


def mean(codec, *updates):
    encoding = codec.encoding(SETTING)
    sums = summed(encoding.segments, [encoding.encode(each).pieces for each in updates])
    return encoding.decode(sums, len(updates))


def test_an_update_does_not_print_its_contents():
    assert not any(map(str.isdigit, repr(update(3.0, 7))))


def test_a_mean_keeps_the_dtypes_of_floats_and_makes_integers_float64():
    def arrays(x):
        return {dtype: np.full(2, x, dtype) for dtype in ("float32", "complex64", "int8")}

    replies = Update(arrays(1), 1, {"loss": 1}), Update(arrays(2), 3, {"loss": 5})
    result = mean(UpdateMean("train", arrays(1)), *replies)
    dtypes = {name: x.dtype.name for name, x in result.arrays.items()}
    assert dtypes == {"float32": "float32", "complex64": "complex64", "int8": "float64"}
    assert all(np.allclose(x, 1.75) for x in result.arrays.values())
    assert (result.weight, result.metrics) == (4, {"loss": pytest.approx(4)})


def test_ranges_are_learned_apart_for_each_type_of_message():
    model, memory = {"w": np.ones(5000, np.float32)}, {}
    reply = Update({"w": model["w"] + 0.001}, 1, {})
    mean(training_mean("train", model, (), None).tuned_by(memory, 4, True), *[reply] * 4)
    first = ModelMean(model).tuned_by({}, 4, True).tuning
    tunings = {
        kind: training_mean(kind, model, (), None).tuned_by(memory, 4, True).tuning
        for kind in ("train", "evaluate")
    }
    assert tunings["evaluate"] == first != tunings["train"]


def test_a_diverged_reply_passes_the_check_and_a_misshapen_one_does_not():
    EXACT.check(update(np.nan))
    with pytest.raises(InputError, match="shape"):
        EXACT.check(Update({"w": np.ones(3, np.float32)}, 1, {}))


@pytest.mark.parametrize(
    ("failed", "cause"), [(Update({}, 4, None), NEUTRAL), (update(np.nan, 4), "diverged")]
)
def test_a_failed_node_adds_its_weight_and_no_change(failed, cause):
    room = Classroom(EXACT, [failed, *[update(3.0)] * 4], ONE_MAY_DROP)
    result = room.run()
    assert (result.unusable, result.value.weight, result.value.metrics) == (1, 8, {})
    assert np.allclose(result.value.arrays["w"], 2)
    assert cause in str(room.members[0].failure)


def test_the_server_counts_the_clients_that_clipped_and_each_knows_how_much():
    values = [np.array(pair) for pair in ([9.0, 0], [9.0, -9], [0.0, 0])]
    room = Classroom(Sum(np.zeros(2), bound=1, clip=True), values)
    assert [(member.clipped, member.failure) for member in room.members] == [(0, None)] * 3
    assert room.run().altered == 2
    assert [member.clipped for member in room.members] == [1, 2, 0]


def test_a_noised_sum_counts_neither_failed_nor_altered_inputs():
    codec = ClippedMean(np.zeros(2), 1.0, privacy=BUDGET)
    room = Classroom(codec, [fails, np.full(2, np.nan), np.ones(2)])
    result = room.run()
    assert (result.unusable, result.altered) == (0, 0)
    assert [member.clipped for member in room.members] == [0, 2, 0]


def test_a_series_client_refuses_an_impossible_number_of_threads():
    with pytest.raises(UsageError, match="threads"):
        Member(None, threads=0)


@pytest.mark.parametrize(("name", "value"), [("clip", "yes"), ("bound", 0)])
def test_a_bad_setting_is_named(name, value):
    with pytest.raises(UsageError, match=f"^{name} must"):
        NodeSettings(**{name: value})


def test_the_node_config_takes_precedence_over_the_code():
    config = {"secagg-threat": "curious", "secagg-max-norm": 2, "secagg-bits": 12}
    assert NodeSettings(max_norm=5).configured(config).limit == NormLimit(2.0, 12)


@pytest.mark.parametrize(("clip", "floats"), [(True, [-2, 1, 2]), (False, [-5, 1, 5])])
def test_clip_cuts_only_finite_floats_to_the_bound(clip, floats):
    reply = Update({"w": np.array([-5, 1, 5, -np.inf]), "steps": np.array([9])}, 1, {})
    sent = NodeSettings(clip=clip, bound=2).update(lambda: reply, EXACT, {}, "train").arrays
    assert (sent["w"].tolist(), sent["steps"].tolist()) == ([*floats, -np.inf], [9])


@pytest.mark.parametrize(
    "trust", [Trust(threat=ONE_MAY_DROP), Trust(committee=[me.public for me in identities(2)])]
)
def test_where_a_round_can_go_on_a_failure_sends_the_handlers_last_weight(trust):
    settings, weights = NodeSettings(trust), {}
    settings.update(lambda: update(3.0, 7), EXACT, weights, "train")
    assert settings.update(fails, EXACT, weights, "train") == Update({}, 7, None)


@pytest.mark.parametrize("noised", [False, True])
def test_a_failure_is_passed_on_where_no_total_weight_can_show_it(noised):
    codec = ClippedUpdateMean(MODEL, (), NormLimit(1.0, 16, BUDGET, 1)) if noised else EXACT
    settings = NodeSettings(Trust(threat=ONE_MAY_DROP if noised else Threat.malicious()))
    with pytest.raises(RuntimeError):
        settings.update(fails, codec, {"train": 7}, "train")


def test_a_change_beyond_float16_is_clipped_and_the_model_keeps_its_dtype():
    model = {"w": np.array([-40_000, 0], np.float16)}
    codec = ClippedUpdateMean(model, (), NormLimit(8000.0, 16))
    moved = mean(codec, Update({"w": -model["w"]}, 1, {})).arrays["w"]
    assert (moved.dtype, moved[0]) == (np.float16, -32_000)


@pytest.mark.filterwarnings("error")
def test_a_change_that_overflows_is_an_input_error_and_no_warning():
    model = {"w": np.full(2, -3e38, np.float32)}
    with pytest.raises(InputError):
        mean(ClippedUpdateMean(model, (), NormLimit(1.0, 16)), update(3e38))


def test_a_blank_clipped_update_fills_the_lanes_of_the_metrics_too():
    encoding = ClippedUpdateMean(MODEL, (), NormLimit(1.0, 16)).encoding(SETTING)
    assert sum(map(len, encoding.blank().pieces)) == sum(s.words for s in encoding.segments)


def test_with_an_epsilon_a_node_sends_only_noised_lanes_of_the_stated_width():
    codec = ClippedUpdateMean(MODEL, (), NormLimit(0.5, 24, BUDGET, 3))
    encoding = codec.encoding(SETTING)
    assert [segment.bits for segment in encoding.segments] == [24] and not encoding.has_exact_runs
    assert codec.cost == pytest.approx(BUDGET.rho / 3)
    result = mean(codec, *[update(3.0, 100)] * 4)
    assert (result.weight, result.metrics, result.clipping) == (4, {}, (0.5, None))


def test_a_node_pays_for_the_turns_that_the_server_chose():
    limit = NormLimit(None, 16, BUDGET)
    servers = training_mean("train", MODEL, (), limit, turns=5).tuned_by({}, 4, False)
    nodes = training_mean("train", MODEL, (), limit).tuned(servers.tuning)
    assert nodes.cost == servers.cost == pytest.approx(BUDGET.rho / 5)


@pytest.mark.parametrize("limit", [NormLimit(1.0, 8), NormLimit(1.0, 16, BUDGET, 1)])
def test_a_running_variance_is_raised_to_the_error_of_the_mean(limit):
    model = {"bn.running_var": np.zeros(64), "frozen.running_var": np.zeros(2)}
    codec = ClippedUpdateMean(model, ["frozen.running_var"], limit)
    arrays = mean(codec, *[Update(model, 1, {})] * 4).arrays
    plain = ClippedMean(np.zeros(64), 1.0, bits=limit.bits, privacy=limit.privacy).encoding(SETTING)
    # Each of four roundings has a deviation of at most half a step.
    variance = plain.noise_std**2 + 4 * (plain.step / 2) ** 2
    assert arrays["bn.running_var"].min() == pytest.approx(variance**0.5 / 4)
    assert not arrays["frozen.running_var"].any()


SMALL = np.array([0, 0.01, 0.5])


@pytest.mark.parametrize("name", ["bn.running_var", "layer/moving_variance:0"])
def test_a_named_running_variance_stays_above_the_noise_unless_it_holds_integers(name):
    assert variances_in({name: -SMALL}, 0.1) == {name: 0.1}
    assert variances_in({name: np.arange(3)}, 0.1) == {}


@pytest.mark.parametrize(
    ("before", "name", "values", "doubtful"),
    [
        (np.zeros(2), "batch_stats/var", SMALL, True),
        (-SMALL, "arr_7", SMALL, True),
        (-SMALL, "7", SMALL, True),
        (-SMALL, "bias", SMALL, False),
        (-SMALL, "7", SMALL - 0.001, False),
        (-SMALL, "7", np.zeros(3), False),
        (np.zeros(2), "7", SMALL, False),
        (np.zeros((1, 3)), "7", SMALL[None], False),
    ],
)
def test_an_array_that_may_be_a_variance_is_kept_from_falling_but_never_raised(
    before, name, values, doubtful
):
    floors = variances_in({"mean": before, name: values}, 0.1)
    expected = {name: [0, 0.01, 0.1]} if doubtful else {}
    assert {name: floor.tolist() for name, floor in floors.items()} == expected


def attending(clients):
    return Attendance(None, clients, {}, {})


@pytest.mark.parametrize(
    ("num_rounds", "stated", "turns"), [(1, None, 1), (6, None, 3), (6, 2, 2), (None, 4, 4)]
)
def test_an_epsilon_is_split_over_a_nodes_turns_unless_it_states_its_rounds(
    num_rounds, stated, turns
):
    run, present = PrivateRun(num_rounds), attending(dict.fromkeys(range(4)))
    invited = run.invite(1, NormLimit(None, 16, BUDGET, stated), present, 2)
    assert (len(invited.clients), run.turns) == (2, turns)


def test_a_node_that_restarts_under_a_new_number_has_still_had_its_turn():
    everyone = [me.public for me in identities(20)]
    run, limit = PrivateRun(2), NormLimit(None, 16, BUDGET)
    first = run.invite(1, limit, attending(dict(enumerate(everyone))), 10)
    second = run.invite(2, limit, attending(dict(enumerate(everyone, 20))), 10)
    assert {*first.clients.values(), *second.clients.values()} == set(everyone)


def test_a_run_of_no_rounds_is_refused_by_the_settings_name():
    with pytest.raises(UsageError, match=r"^num_rounds must"):
        PrivateRun(0)
