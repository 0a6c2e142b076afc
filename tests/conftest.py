import os

import pytest

os.environ["WANDB_MODE"] = "offline"
os.environ["WANDB_ERROR_REPORTING"] = "false"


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
