"""What a crash, a bad disk or another thread leaves behind."""

import io
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from types import ModuleType

import numba
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins.io import AsyncCheckpointIO, TorchCheckpointIO

import lightning_gtl as gtl
from lightning_gtl.io.numba_cache import cached, check_caches_of
from lightning_gtl.io.silence import silenced
from lightning_gtl.training import checkpoints
from tests.idioms import both_methods, command, small
from tests.support import fitted


def doubled(x):
    return 2 * x


def flipped(data, place):
    return data[:place] + bytes([data[place] ^ 0x10]) + data[place + 1 :]


DAMAGE = {
    "emptied": lambda data: b"",
    "halved": lambda data: data[: len(data) // 2],
    "zeroed": lambda data: bytes(len(data)),
    "flipped": lambda data: flipped(data, len(data) // 8),
}


@pytest.fixture
def doubling(tmp_path, monkeypatch):
    """Gives the answer for a number, and whether the code came from the cache."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def call(x):
        function = cached(numba.njit(doubled))
        return function(x), bool(function.stats.cache_hits)

    return call


@pytest.mark.parametrize("suffix", ["nbc", "nbi"])
def test_a_damaged_numba_cache_is_compiled_again_and_mended(tmp_path, doubling, suffix):
    assert doubling(3) == (6, False)
    for name, damage in DAMAGE.items():
        (file,) = tmp_path.rglob(f"*.{suffix}")
        file.write_bytes(damage(file.read_bytes()))
        assert [doubling(3), doubling(3)] == [(6, False), (6, True)], name


def test_another_signatures_code_is_not_run_and_a_failed_write_is_no_error(tmp_path, doubling):
    assert [doubling(3), doubling(0.25)] == [(6, False), (0.5, False)]
    whole, real = sorted(tmp_path.rglob("*.nbc"))
    whole.replace(real)
    whole.mkdir()
    assert [doubling(3), doubling(0.25)] == [(6, False), (0.5, False)]


def test_a_librarys_damaged_cache_is_compiled_again(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "library", part := ModuleType("library"))
    assert numba.njit(doubled, cache=True)(3) == 6
    next(tmp_path.rglob("*.nbc")).write_bytes(b"")
    part.doubled = numba.njit(doubled, cache=True)
    check_caches_of("library")
    assert part.doubled(3) == 6


def test_silence_keeps_to_its_thread_and_leaves_no_filter():
    inside, warned = threading.Event(), threading.Event()

    def noisy_library(_):
        with silenced():
            inside.set()
            warnings.warn("the library's", stacklevel=1)
            warned.wait(10)
            warnings.simplefilter("ignore")

    with warnings.catch_warnings(record=True, action="always") as seen, ThreadPoolExecutor(4) as pool:
        before, calls = list(warnings.filters), pool.map(noisy_library, range(8))
        inside.wait(10)
        warnings.warn("the user's", stacklevel=1)
        warned.set()
        list(calls)
        assert warnings.filters == before
    assert [str(each.message) for each in seen] == ["the user's"]


@both_methods
def test_a_checkpoint_with_damaged_bytes_is_refused_by_name(kind, tmp_path):
    module, data = small(kind)
    fitted(module, data, max_epochs=1, limit_val_batches=0).save_checkpoint(path := tmp_path / "spoilt.ckpt")
    whole = path.read_bytes()
    weight = whole.index(module.trainable()[0].detach().numpy().tobytes())
    for damaged in (flipped(whole, weight), flipped(whole, 0), whole[:-100], b""):
        path.write_bytes(damaged)
        with pytest.raises(gtl.InputError, match=r"spoilt\.ckpt is truncated or damaged"):
            fitted(*small(kind), path)
        with pytest.raises(gtl.InputError, match=r"spoilt\.ckpt is truncated or damaged"):
            type(module).load_from_checkpoint(path)


def test_a_users_checkpoint_plugin_still_writes_and_its_files_are_checked(tmp_path):
    class Noting(TorchCheckpointIO):
        def save_checkpoint(self, checkpoint, path, storage_options=None):
            written.append(Path(path))
            super().save_checkpoint(checkpoint, path)

    written, saving = [], ModelCheckpoint(tmp_path)
    plugin = AsyncCheckpointIO(Noting())
    fitted(*small("pretrain"), plugins=plugin, callbacks=saving, enable_checkpointing=True, max_epochs=1)
    (path,) = written
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(gtl.InputError, match="is truncated or damaged"):
        fitted(*small("pretrain"), path, plugins=plugin)


def test_no_damaged_byte_changes_what_is_read(tmp_path):
    torch.save(stored := {"weight": torch.arange(64.0), "step": 3}, path := tmp_path / "small.ckpt")
    whole = path.read_bytes()
    for place in range(len(whole)):
        path.write_bytes(flipped(whole, place))
        with suppress(gtl.InputError):
            torch.testing.assert_close(checkpoints.read(path, "the checkpoint"), stored, rtol=0, atol=0)


def test_a_released_checkpoint_is_checked_too(tmp_path):
    whole = (Path(__file__).parent / "fixtures/format-1/conditioned.ckpt").read_bytes()
    largest = max(torch.load(io.BytesIO(whole))["state_dict"].values(), key=torch.numel)
    (path := tmp_path / "old.ckpt").write_bytes(flipped(whole, whole.index(largest.numpy().tobytes())))
    with pytest.raises(gtl.InputError, match=r"old\.ckpt is truncated or damaged"):
        gtl.DualPathModule.load_from_checkpoint(path)


def test_the_last_checkpoint_is_passed_over_if_damaged(tmp_path, capsys):
    keep = ["--trainer.callbacks=ModelCheckpoint", "--trainer.callbacks.save_top_k=-1"]
    run = tmp_path / "run"
    assert command("pretrain", run, *keep) == 0
    expected, (newest,) = torch.load(run / "final.ckpt")["state_dict"], run.rglob("epoch=1*")
    whole = newest.read_bytes()
    newest.write_bytes(flipped(whole, whole.index(max(expected.values(), key=torch.numel).numpy().tobytes())))
    assert command("pretrain", run, *keep, "--ckpt_path=last") == 0
    assert f"{newest} is truncated or damaged, or is not a checkpoint, so it is passed over" in capsys.readouterr().err
    torch.testing.assert_close(torch.load(run / "final.ckpt")["state_dict"], expected, rtol=0, atol=0)
