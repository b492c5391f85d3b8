import json

import pytest
from nvflare.app_common.np.recipes.fedavg import NumpyFedAvgRecipe
from nvflare.recipe.utils import add_cross_site_evaluation

from secagg import UsageError
from secagg.nvflare import SecureRecipe


@pytest.fixture
def plain(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "client.py").touch()
    return lambda **options: NumpyFedAvgRecipe(
        name="job", model=[0.0], min_clients=3, train_script="client.py", **options
    )


def test_the_exported_job_keeps_its_settings_and_ships_no_library(plain, tmp_path):
    options = {"timeout": 99, "site_patience": 5, "roster": tmp_path / "roster.txt"}
    SecureRecipe(plain(num_rounds=7, patience=2), **options).export(str(tmp_path))
    app = tmp_path / "job/app"
    client, server = (json.loads(path.read_text()) for path in sorted(app.glob("config/*.json")))
    (workflow,), (entry,), (trainer,) = (
        server["workflows"],
        client["executors"],
        client["components"],
    )
    assert workflow["path"].endswith("SecureFedAvg")
    kept = options | {"num_rounds": 7, "patience": 2, "roster": str(options["roster"])}
    assert workflow["args"].items() >= kept.items()
    assert entry["tasks"] == ["*"] and entry["executor"]["args"] == {"trainer_id": trainer["id"]}
    assert [path.name for path in (app / "custom").iterdir()] == ["client.py"]


@pytest.mark.parametrize(
    "options",
    [{"launch_external_process": True}, {"aggregation_weights": {"a": 2}}, {"exclude_vars": "x"}],
)
def test_what_cannot_be_secured_is_refused(plain, options):
    with pytest.raises(UsageError):
        SecureRecipe(plain(**options))


def test_cross_site_evaluation_is_refused(plain):
    add_cross_site_evaluation(recipe := plain())
    with pytest.raises(UsageError, match="cross-site"):
        SecureRecipe(recipe)
