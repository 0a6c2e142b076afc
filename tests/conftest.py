import os
from importlib.util import find_spec

import pytest

os.environ["WANDB_MODE"] = "offline"
os.environ["WANDB_ERROR_REPORTING"] = "false"

# A GPU machine may lack the checker.
if find_spec("beartype"):
    from tests import shapes

    shapes.enforce()


@pytest.fixture(scope="session", autouse=True)
def _cache(tmp_path_factory):
    os.environ["LIGHTNING_GTL_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    """The folder of a short ``gtl fit``."""
    # Imported here, because the kernel tests run where the command line's packages are missing.
    from tests.support import gtl_fit

    folder = tmp_path_factory.mktemp("run")
    assert gtl_fit(folder, "--data.train=200", "--data.pool=40", "--trainer.max_epochs=4") == 0
    return folder


@pytest.fixture
def unchecked_shapes(monkeypatch):
    """For tracing, which cannot see through the checks."""
    monkeypatch.setattr("jaxtyping.config.jaxtyping_disable", True)
