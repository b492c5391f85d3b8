"""Flower's own simulation engine, with a backend that calls the app in process and needs no Ray."""

import pickle
import sys
from types import SimpleNamespace

from flwr.server.superlink.fleet.vce.backend import Backend
from flwr.serverapp import ServerApp
from flwr.simulation import run_simulation


class InProcess(Backend):
    num_workers = 1

    def build(self, app_fn):
        self._app = app_fn()

    def is_worker_idle(self):
        return True

    def terminate(self):
        pass

    def process_message(self, message, context):
        message, context = pickle.loads(pickle.dumps((message, context)))  # as Ray would
        return self._app(message, context), context


def simulate(server, client, nodes, /, **run_config):
    """`run_simulation` takes no run config, so it is given to the server here."""
    configured = ServerApp()

    @configured.main()
    def main(grid, context):
        context.run_config.update(run_config)
        server(grid, context)

    # The engine imports this one backend, whatever name it is given.
    backends = {
        f"{Backend.__module__.rpartition('.')[0]}.raybackend": SimpleNamespace(RayBackend=InProcess)
    }
    sys.modules.update(backends)
    try:
        run_simulation(configured, client, nodes, backend_name="in-process")
    finally:
        sys.modules.pop(*backends)
