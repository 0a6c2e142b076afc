"""Parts of ``make demo``, which CI runs whole, and what a training command prints."""

import logging
import re

import pytest

from benchmarks.demo import bundled
from tests.support import gtl_fit


def test_the_demo_names_its_stuck_station_and_keeps_its_bound(tmp_path):
    line = bundled.weather(tmp_path)
    rmse, bound = map(float, re.search(r"RMSE (\S+) degrees, certified to (\S+);", line).groups())
    assert rmse < bound
    assert line.endswith("station S0 is stuck")


@pytest.mark.slow
def test_a_fit_says_its_answer_once_and_none_of_lightnings_notices(tmp_path, capsys, caplog, monkeypatch):
    for name in ("lightning.pytorch", "lightning.fabric"):
        monkeypatch.setattr(logging.getLogger(name), "handlers", [caplog.handler])
    assert gtl_fit(tmp_path, "--trainer.enable_progress_bar=false", "--trainer.logger=false") == 0
    assert [message for message in caplog.messages if not message.startswith("GPU available: True")] == []
    headline, detail, bound, files = capsys.readouterr().out.splitlines()
    assert headline.endswith(".")
    assert detail.startswith("On 20 unseen grids")
    assert bound.startswith("The bound holds on")
    assert files.endswith(str(tmp_path))
