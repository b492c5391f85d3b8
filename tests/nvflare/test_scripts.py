"""One site runs a real script, under NVFlare's own executor."""

from pathlib import Path

import pytest
from nvflare.apis.event_type import EventType
from nvflare.apis.fl_constant import FLContextKey
from nvflare.app_common.abstract.fl_model import FLModel
from nvflare.app_common.executors.client_api_executor import ClientAPIExecutor
from nvflare.client import api

from secagg import RoundAborted
from tests.nvflare.memory import Server, sites_for

SCRIPT = """
import pathlib, sys
import nvflare.client as flare

starts = pathlib.Path(__file__).with_name("starts")
first = not starts.exists()
starts.write_text("x" if first else starts.read_text() + "x")
flare.init()
while flare.is_running():
    received = flare.receive()
    if received.current_round == 1 and {when}:
        {failure}
    flare.send(flare.FLModel(params={{"steps": received.params["steps"] + 1}}))
"""


@pytest.fixture
def job(tmp_path, monkeypatch):
    """Run three rounds, and return each one's mean step and how often the script was started."""
    monkeypatch.setattr(api, "context_dict", {})
    monkeypatch.setattr(api, "default_context", None)
    monkeypatch.setattr("threading.excepthook", lambda _: None)
    monkeypatch.setattr(
        "nvflare.app_common.executors.client_api.in_process_backend._RESULT_POLL_INTERVAL", 0.01
    )

    def healthy(received):
        return FLModel(params={"steps": received.params["steps"] + 1})

    def run(failure, when="first", **settings):
        sites = sites_for(tmp_path, [healthy] * 4, **settings)
        fl_ctx = sites[0].context()
        custom = Path(fl_ctx.get_prop(FLContextKey.WORKSPACE_OBJECT).get_app_custom_dir("job"))
        custom.mkdir(parents=True)
        (custom / "client.py").write_text(SCRIPT.format(failure=failure, when=when))
        trainer = ClientAPIExecutor("in_process", task_script_path="client.py")
        sites[0].components["trainer"] = trainer
        trainer.handle_event(EventType.START_RUN, fl_ctx)
        server = Server(sites, num_rounds=3)
        try:
            server.run()
        finally:
            trainer.handle_event(EventType.END_RUN, fl_ctx)
        steps = [float(model.params["steps"]) for model in server.saved]
        return steps, len((custom / "starts").read_text())

    return run


def test_a_healthy_script_is_started_once(job):
    assert job("pass") == (pytest.approx([1, 2, 3]), 1)


@pytest.mark.parametrize("failure", ["raise MemoryError", "sys.exit(1)", "import absent", "break"])
def test_under_a_dropout_a_failed_script_trains_again_in_the_next_round(job, failure):
    assert job(failure, dropout=0.25) == (pytest.approx([1, 1.75, 2.75]), 2)


def test_a_round_that_needs_everyone_is_repeated_for_a_failed_script(job):
    assert job("raise MemoryError") == (pytest.approx([1, 2, 3]), 2)


def test_a_script_that_fails_again_ends_the_job(job):
    with pytest.raises(RoundAborted, match="1 of 4"):
        job("raise MemoryError", when="True")
