"""Real processes over gloo on loopback, under each of the three launchers."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from lightning_gtl.gauge import GaugeArchitecture, PretrainDataModule, PretrainModule
from tests import ranks
from tests.gauge.graphs import TINY, planted
from tests.gauge.ranks import Steps
from tests.support import fitted

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface")
TWO = ["--trainer.devices=2", "--trainer.strategy=ddp"]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def start(*arguments, **variables):
    loopback = {"GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    environment = os.environ | loopback | {"OMP_NUM_THREADS": "1"} | variables
    command, root = [sys.executable, *map(str, arguments)], Path(__file__).parents[1]
    return subprocess.Popen(
        command, env=environment, cwd=root, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def finish(*processes):
    """Exit codes and all output. The pipes close only when every child has gone too."""
    try:
        output = "".join(process.communicate(timeout=400)[0] for process in processes)
    finally:
        for process in processes:
            process.kill()
    return [process.returncode for process in processes], output


def under_lightning(folder, **variables):
    return finish(start("-m", "tests.ranks", "fit", folder, *TWO, **variables))


def under_slurm(folder, *options, **variables):
    """Two tasks with the variables that srun sets."""
    job = {"SLURM_JOB_ID": "7", "SLURM_JOB_NAME": "gtl", "SLURM_NTASKS": "2", "SLURM_NTASKS_PER_NODE": "2"}
    job |= {"SLURM_NODEID": "0", "SLURM_NODELIST": "127.0.0.1", "MASTER_PORT": free_port()} | variables
    return finish(
        *(
            start("-m", "tests.ranks", "fit", folder, *TWO, *options, SLURM_PROCID=r, SLURM_LOCALID=r, **job)
            for r in "01"
        )
    )


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    """What one process found, then each of two nodes under torchrun."""
    alone = ranks.standing_still(tmp_path_factory.mktemp("alone"), 1)
    folder = tmp_path_factory.mktemp("nodes")
    torchrun = ["-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    job, cache = ["-m", "tests.ranks", "two-nodes", folder], str(folder / "cache")
    codes, output = finish(*(start(*torchrun, f"--node-rank={n}", *job, LIGHTNING_GTL_CACHE=cache) for n in "01"))
    assert codes == [0, 0], output
    return alone, *(torch.load(folder / f"rank-{rank}.pt") for rank in "01")


@pytest.mark.parametrize("module", ["teacher", "dual", "student"])
@pytest.mark.slow
def test_two_ranks_give_the_gradients_and_metrics_of_one(compared, module):
    alone, *others = (found[module] for found in compared)
    assert len(alone["gradients"]) == 4
    for other in others:
        for ours, theirs in zip(alone["gradients"], other["gradients"], strict=True):
            assert (ours - theirs).norm() < 1e-4 * ours.norm()
        assert other["logged"] == pytest.approx(alone["logged"], rel=2e-3, abs=1e-9)


@pytest.mark.parametrize(("module", "added"), [("dual", 2), ("student", 1)])
def test_two_ranks_give_the_certificate_and_the_chosen_graphs_of_one(compared, module, added):
    alone, *others = (found[module] for found in compared)
    assert len(alone["added"]["additions"][0][1]) == added
    for other in others:
        assert other["added"] == alone["added"]
        for column, values in alone["report"]["graphs"].items():
            assert other["report"]["graphs"][column] == (
                values if column == "name" else pytest.approx(values, rel=1e-3)
            )


def test_the_ranks_share_the_simulation(compared):
    first, second = (set(found["drawn"]) for found in compared[1:])
    assert min(len(first), len(second)) >= 32
    assert not first & second


def test_every_rank_names_the_one_graph_whose_loss_is_not_finite(compared):
    for found in compared[1:]:
        assert f"on {found['poisoned']}: check" in found["error"]


@pytest.mark.slow
def test_a_run_that_is_preempted_killed_and_requeued_reaches_the_weights_of_an_unbroken_one(tmp_path, scontrol):
    unbroken, broken, fewer = (tmp_path / name for name in ("unbroken", "broken", "fewer"))
    codes, output = under_lightning(unbroken)
    assert codes == [0], output
    assert output.count("Wrote model.safetensors") == 1
    assert len(list(unbroken.rglob("metrics.csv"))) == len(list(unbroken.rglob("epoch*.ckpt"))) == 1

    # SIGTERM on one rank, in the middle of the epoch before the expansion.
    codes, output = under_slurm(broken, "--data.num_workers=1", FAULT="SIGTERM 1 3")
    assert codes == [143, 143], output
    assert torch.load(next(broken.rglob("preempted.ckpt")))["global_step"] == 18 + 17
    codes, output = under_lightning(broken, FAULT="SIGKILL 2 5")
    assert codes != [0], output
    assert not (broken / "model.safetensors").exists()
    shutil.copytree(broken, fewer)
    (broken / "logs/cut-off.ckpt").write_bytes(next(broken.rglob("preempted.ckpt")).read_bytes()[:5000])
    # The time limit's signal, on a rank that does not call scontrol, and on its worker.
    codes, output = under_slurm(broken, "--data.num_workers=1", FAULT="SIGUSR1 2 3", PATH=scontrol[0])
    assert codes == [143, 143], output
    assert scontrol[1].read_text() == "requeue 7\n"
    codes, output = under_slurm(broken)
    assert codes == [0, 0], output
    expected = load_file(unbroken / "model.safetensors")
    torch.testing.assert_close(load_file(broken / "model.safetensors"), expected, rtol=0, atol=0)

    assert ranks.fit(fewer, "--data.graphs_per_batch=2") == 0
    torch.testing.assert_close(load_file(fewer / "model.safetensors"), expected, rtol=0, atol=5e-3)
    history = json.loads((fewer / "certificate.json").read_text())["history"]
    assert [entry["expansion/training_graphs"] for entry in history] == [36, 36, 42]


@pytest.fixture
def scontrol(tmp_path):
    """The PATH with a program that notes its calls, and the file that holds them."""
    (program := tmp_path / "bin/scontrol").parent.mkdir()
    program.write_text(f'#!/bin/sh\necho "$@" >> {tmp_path / "calls"}\n')
    program.chmod(0o755)
    return f"{program.parent}{os.pathsep}{os.environ['PATH']}", tmp_path / "calls"


@pytest.mark.parametrize("steps", [1, 20])
def test_a_requeued_job_that_names_no_checkpoint_goes_on_where_it_stopped(tmp_path, monkeypatch, scontrol, steps):
    def weights(folder, *callbacks):
        torch.manual_seed(0)
        module = PretrainModule(GaugeArchitecture(**TINY))
        data = PretrainDataModule(planted(), batch_size=4, steps_per_epoch=steps)
        fitted(module, data, default_root_dir=tmp_path / folder, callbacks=list(callbacks), max_epochs=3)
        return module.state_dict()

    expected, seen = weights("unbroken"), Steps()
    job = {"SLURM_NTASKS": "1", "SLURM_JOB_ID": "9", "SLURM_ARRAY_JOB_ID": "7", "SLURM_ARRAY_TASK_ID": "2"}
    for name, value in (job | {"PATH": scontrol[0], "FAULT": "SIGUSR1 1 0"}).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(SystemExit, match="143"):
        weights("broken", ranks.Fault(), seen)
    assert scontrol[1].read_text() == "requeue 7_2\n"
    torch.testing.assert_close(weights("broken", seen), expected, rtol=0, atol=0)
    assert len(seen.losses) == 3 * steps


@pytest.mark.slow
def test_two_ranks_on_devices_send_no_cpu_tensor_and_seldom_wait(tmp_path):
    np.savez(tmp_path / "graph.npz", **planted())
    command = ["-m", "tests.devices", "gauge", "pretrain", tmp_path / "graph.npz", "--out", tmp_path / "run"]
    command += ["--trainer.strategy=ddp", "--trainer.num_nodes=2", "--trainer.max_epochs=1", "--data.steps_per_epoch=4"]
    shared = {"MASTER_PORT": free_port(), "WORLD_SIZE": "2", "LOCAL_RANK": "0"}
    codes, output = finish(*(start(*command, NODE_RANK=rank, **shared) for rank in "01"))
    assert codes == [0, 0], output
    # In its second step, DDP reorders its buckets once.
    assert len(re.findall(r"By step: \[2, \d, 1, 2\]", output)) == 2, output


@pytest.mark.slow
def test_a_rank_that_fails_ends_the_job_with_its_error(tmp_path):
    codes, output = under_lightning(tmp_path, FAULT="raise 0 2")
    assert codes != [0]
    assert "this rank's disk is on fire" in output


@pytest.mark.slow
def test_two_ranks_train_certify_and_expand_on_simulations_as_one_does(tmp_path):
    found = []
    for count in "12":
        (folder := tmp_path / count).mkdir()
        codes, output = finish(start("-m", "tests.ranks", "simulations", folder, count))
        assert codes == [0], output
        report = json.loads((folder / "certificate.json").read_text())
        assert report["history"][-1]["expansion/training_graphs"] == 8
        assert "maps" in report["worst"]
        found.append(((folder / "solved.txt").read_text().splitlines(), report["summary"]["risk"]))
    (alone, risk), (together, shared_risk) = found
    assert [line.split()[0] for line in together] == ["0", "0"]
    assert together == alone
    assert shared_risk == pytest.approx(risk, rel=0.01)
