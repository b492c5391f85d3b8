"""A FedAvg recipe's job, with our controller and executor in place of its own."""

from typing import Any

from nvflare.apis.job_def import SERVER_SITE_NAME
from nvflare.app_common.widgets.convert_to_fed_event import ConvertToFedEvent
from nvflare.app_common.workflows.fedavg import FedAvg
from nvflare.client.config import ExchangeFormat
from nvflare.fuel.utils.class_utils import get_component_init_parameters
from nvflare.recipe.fedavg import FedAvgRecipe
from nvflare.recipe.spec import Recipe

from secagg._files import File
from secagg.drivers.nvflare.controller import DEFAULT_TIMEOUT, SecureFedAvg
from secagg.drivers.nvflare.executor import SecureExecutor
from secagg.drivers.nvflare.site import require_in_process
from secagg.errors import UsageError
from secagg.parties.patience import DEFAULT_PATIENCE


class SecureRecipe(Recipe):
    """Turns a finished `FedAvgRecipe` into a job whose server sees only the mean of each round.

    The training script stays as it is. `timeout`, `site_patience` and `roster` are as in
    `SecureFedAvg`. Each site sets everything else in its own `local/secagg.toml`.

    It raises `UsageError` if the recipe has a part that needs single updates or would reveal them,
    such as cross-site evaluation or a script in an external process.

    >>> from nvflare.app_common.np.recipes.fedavg import NumpyFedAvgRecipe
    >>> plain = NumpyFedAvgRecipe(model=[0.0, 0.0], min_clients=3, train_script=__file__)
    >>> recipe = SecureRecipe(plain)
    """

    def __init__(
        self,
        recipe: FedAvgRecipe,
        *,
        timeout: int = DEFAULT_TIMEOUT,
        site_patience: float = DEFAULT_PATIENCE,
        roster: File | None = None,
    ) -> None:
        if not isinstance(recipe, FedAvgRecipe):
            raise UsageError(f"SecureRecipe takes a FedAvgRecipe, not {type(recipe).__name__}")
        if recipe.server_expected_format != ExchangeFormat.NUMPY:
            raise UsageError("leave server_expected_format at its default, NumPy")
        apps = recipe._job._deploy_map
        workflow, *later = apps[SERVER_SITE_NAME].app_config.workflows
        if later or type(workflow.controller) is not FedAvg:
            raise UsageError("the job must be plain FedAvg alone, with no cross-site evaluation")
        workflow.controller = SecureFedAvg(
            timeout=timeout,
            site_patience=site_patience,
            roster=roster,
            **_arguments_of(workflow.controller),
        )
        recipe._ensure_client_apps_prepared()
        for target in apps.keys() - {SERVER_SITE_NAME}:
            _secure_site(apps[target])
        super().__init__(recipe._job)
        self._client_apps_prepared = True
        # NVFlare would otherwise ship the server's copy of the library for the sites to run.
        self._job.set_app_packages([*self._job.job.app_packages, "secagg"])


def _arguments_of(controller: FedAvg) -> dict[str, Any]:
    """Return the controller's arguments, found as NVFlare finds them when it exports a job."""
    held = {name.removeprefix("_"): value for name, value in vars(controller).items()}
    names = get_component_init_parameters(controller).keys() - {"args", "kwargs"}
    return {name: held[name] for name in names & held.keys()}


def _secure_site(app: Any) -> None:
    config = app.app_config
    for entry in config.executors:
        require_in_process(entry.executor)
        entry.executor = SecureExecutor(app.add_component(entry.executor, "trainer"))
    for name, component in list(config.components.items()):
        if isinstance(component, ConvertToFedEvent):
            del config.components[name]
