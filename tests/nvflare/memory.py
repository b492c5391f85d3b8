"""The real controller and executors, with NVFlare's engines and network replaced by calls."""

import json
from types import SimpleNamespace

import numpy as np
from nvflare.apis.fl_constant import FLContextKey, ReservedKey
from nvflare.apis.fl_context import FLContext, FLContextManager
from nvflare.apis.signal import Signal
from nvflare.apis.utils.decomposers import flare_decomposers
from nvflare.apis.workspace import Workspace
from nvflare.app_common.abstract.fl_model import FLModel
from nvflare.app_common.decomposers import common_decomposers, numpy_decomposers
from nvflare.app_common.utils.fl_model_utils import FLModelUtils
from nvflare.fuel.utils import fobs

from secagg import Identity
from secagg.nvflare import SecureExecutor, SecureFedAvg

for decomposers in (flare_decomposers, common_decomposers, numpy_decomposers):
    decomposers.register()

START = {"w": np.linspace(-1, 1, 6, dtype=np.float32), "steps": np.array(0)}


class Site:
    """`script` takes the received `FLModel`, and returns the one to send."""

    def __init__(self, name, root, script):
        self.name, self.script, self.local = name, script, root / name / "local"
        self.local.mkdir(parents=True)
        (root / name / "startup").mkdir()
        (self.local / "resources.json").write_text('{"allow_log_streaming": false}')
        self.authorize({"project_admin": {"submit_job": "any"}})
        self.mode = {FLContextKey.SECURE_MODE: True}
        self.executor, self.components = SecureExecutor("trainer"), {"trainer": self}
        self.runner = SimpleNamespace(task_data_filters={}, task_result_filters={})
        self.runner.task_router = SimpleNamespace(task_table={})
        self.is_silent = lambda: False

    def execute(self, task_name, shareable, fl_ctx, abort_signal):
        return FLModelUtils.to_shareable(self.script(FLModelUtils.from_shareable(shareable)))

    def answer(self, task_name, data):
        return self.executor.execute(task_name, data, self.context(), Signal())

    def context(self):
        engine = SimpleNamespace(
            get_component=self.components.get,
            get_all_components=lambda: self.components,
            fire_event=lambda *_: None,
        )
        workspace = Workspace(str(self.local.parent), self.name)
        fl_ctx = FLContext()
        for key, value in {
            ReservedKey.ENGINE: engine,
            ReservedKey.IDENTITY_NAME: self.name,
            FLContextKey.CURRENT_JOB_ID: "job",
            FLContextKey.RUNNER: self.runner,
            **self.mode,
            FLContextKey.WORKSPACE_OBJECT: workspace,
            FLContextKey.WORKSPACE_ROOT: str(self.local.parent),
        }.items():
            fl_ctx.put(key, value, private=True, sticky=False)
        return fl_ctx

    def authorize(self, permissions, file="authorization.json"):
        policy = {"format_version": "1.0", "permissions": permissions}
        (self.local / file).write_text(json.dumps(policy))

    def configure(self, **settings):
        settings = {"identity": "{site}.key", "roster": "roster.txt"} | settings
        lines = (f"secagg-{k.replace('_', '-')} = {json.dumps(v)}" for k, v in settings.items())
        (self.local / "secagg.toml").write_text("\n".join(lines))


def sites_for(root, scripts, **settings):
    sites = [Site(f"site-{place}", root, script) for place, script in enumerate(scripts)]
    identities = [Identity.generate() for _ in sites]
    for site, identity in zip(sites, identities, strict=True):
        (site.local / f"{site.name}.key").write_text(identity.export())
        (site.local / "roster.txt").write_text("".join(f"{me.public}\n" for me in identities))
        site.configure(**settings)
    return sites


class Server(SecureFedAvg):
    def __init__(self, sites, **options):
        options.setdefault("site_patience", 0)
        super().__init__(model=FLModel(params=dict(START)), **options)
        self.sites, self.results, self.saved = {site.name: site for site in sites}, [], []
        self.engine = SimpleNamespace(get_clients=lambda: sites, fire_event=lambda *_: None)
        self.engine.new_context = FLContextManager(self.engine, "server", "job").new_context
        self.fl_ctx, self.abort_signal = self.engine.new_context(), Signal()

    def send(self, task, fl_ctx, targets):
        site = self.sites[targets[0]]
        if not site.is_silent():
            result = site.answer(task.name, fobs.loads(fobs.dumps(task.data)))
            self.results.append(fobs.loads(fobs.dumps(result)))
            task.result_received_cb(SimpleNamespace(client=site, result=self.results[-1]), fl_ctx)

    def save_model(self, model):
        self.saved.append(FLModel(params=dict(model.params), metrics=model.metrics))

    def get_num_standing_tasks(self):
        return 0

    def get_client_disconnect_time(self, client_name):
        return None

    def cancel_all_tasks(self):
        pass
