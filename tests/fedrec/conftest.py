import pytest

from fedrec.data.synthetic import generate
from fedrec.recipe import Recipe
from fedrec.tiny import save_tiny_encoder
from fedrec.training import Trainer


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEDREC_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def data():
    return generate(readers=40, articles=240, impressions=4, candidates=6, history=8)


@pytest.fixture(scope="session")
def small(data, tmp_path_factory):
    """Recipe keys for a model and a group that take milliseconds."""
    folder = tmp_path_factory.mktemp("encoder")
    save_tiny_encoder(data.articles.titles, folder, width=16, layers=2)
    sizes = {"width": 8, "hidden": 4, "attention": 4, "id_width": 3, "history": 6, "recent": 3}
    return {"language_model": str(folder), "group_size": 7, "participations": 2, **sizes}


@pytest.fixture
def make_trainer(data, small):
    def make(tap=None, data=data, **changes):
        return Trainer(data, Recipe().updated({**small, "drop_rate": 0, **changes}), tap=tap)

    return make
