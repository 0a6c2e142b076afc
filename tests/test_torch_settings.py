"""A caller's default dtype, autocast and threads change no result, and no call changes them."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial

import numpy as np
import pytest
import torch

import lightning_gtl as gtl
from lightning_gtl.deploy.settings import torch_defaults
from tests import conformance, golden
from tests.substation import substation


@contextmanager
def changed(get, put, value):
    before = get()
    put(value)
    try:
        yield
    finally:
        put(before)


default_dtype = partial(changed, torch.get_default_dtype, torch.set_default_dtype)
SETTINGS = {
    "float64": partial(default_dtype, torch.float64),
    "bfloat16": partial(default_dtype, torch.bfloat16),
    "autocast": partial(torch.autocast, "cpu"),
    "threads": partial(changed, torch.get_num_threads, torch.set_num_threads, 3),
}


def settings():
    return torch.get_default_dtype(), torch.is_autocast_enabled("cpu"), torch.get_num_threads()


def numbers(found):
    certificate = found.certificate
    return [found.values, found.low, found.high, np.array([certificate.bound, certificate.w_x], float)]


def on_sensors(name):
    return numbers(gtl.Predictor.load().predict(*golden.sensor_inputs(name)))


def on_a_graph(path):
    return numbers(gtl.Predictor.load(path).predict(*golden.graph_inputs("usual")))


def on_a_grid(path, conditioned=True):
    prepared, readings = gtl.Estimator.load(path).prepare(substation()), golden.grid_readings("sound", 32)
    readings = readings.dropna(subset="bus").drop(columns=["line", "side"])
    found, values = prepared.estimate(readings), prepared.read(readings).values
    answers = [found.bus[["vm_pu", "vm_low_pu", "va_degree"]].to_numpy(), prepared.solve(values)]
    if conditioned:
        answers += [prepared.rank_meters(readings).to_numpy(), prepared.adapt(readings).solve(values)]
    return [*answers, np.array([found.certificate.bound, found.certificate.w_x], float)]


CALLS = {
    "sensors with gaps": partial(on_sensors, "gaps+"),
    "sensors in tiles": partial(on_sensors, "tiles"),
    "any graph": partial(on_a_graph, golden.FORMAT_2 / "graph-run/model.safetensors"),
    "bundled grid": partial(on_a_grid, None),
    "anchored grid": partial(on_a_grid, golden.FORMAT_1 / "anchored.safetensors", conditioned=False),
    "paper's grid": partial(on_a_grid, golden.FORMAT_1 / "paper.safetensors", conditioned=False),
}


@cache
def plain(call):
    return CALLS[call]()


def assert_alike(found, expected):
    """Threads may split a sum in other places, and torch's fused attention may stand aside: the last digits move."""
    for own, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(own, wanted, 1e-5, 1e-6)
        assert own.dtype == wanted.dtype


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("call", CALLS)
def test_no_setting_changes_a_result_and_none_is_changed(monkeypatch, call, setting):
    expected = plain(call)
    with SETTINGS[setting](), monkeypatch.context() as patch:
        before = settings()
        for setter in ("set_default_dtype", "set_num_threads"):
            patch.delattr(torch, setter)
        assert_alike(CALLS[call](), expected)
        assert settings() == before


@pytest.mark.parametrize("name", ["fields, Gaussian", "fields, by node", "toy, with a history"])
def test_the_same_holds_for_any_network_and_for_a_users_own(name, tmp_path):
    module, _, (graph, *_) = conformance.trained(name)
    module.save_model(tmp_path / "model")
    readings = np.where(np.arange(graph.nodes)[:, None] % 2, graph.signal, np.nan)
    expected = numbers(gtl.Predictor.load(tmp_path / "model").predict(graph, readings))
    for setting in SETTINGS.values():
        with setting():
            assert_alike(numbers(gtl.Predictor.load(tmp_path / "model").predict(graph, readings)), expected)


def test_threads_with_and_without_autocast_keep_their_own():
    predictor, inputs = gtl.Predictor.load(), golden.sensor_inputs("few")

    def call(enabled):
        with torch.autocast("cpu", enabled=enabled):
            return predictor.predict(*inputs).values, torch.is_autocast_enabled("cpu")

    with ThreadPoolExecutor(4) as pool:
        values, enabled = zip(*pool.map(call, 4 * [True, False]), strict=True)
    assert list(enabled) == 4 * [True, False]
    np.testing.assert_allclose(values, 8 * [predictor.predict(*inputs).values], 1e-5)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16])
def test_only_what_would_take_the_default_dtype_is_made_single(dtype):
    def made():
        whole = torch.arange(3000, 3003)
        by_default = torch.eye(2), torch.tensor([0.1]), torch.full((1,), 0.1), whole / 7, torch.tensor(0.1j)
        drawn = torch.randn(2, generator=torch.Generator().manual_seed(0))
        stated = whole.double(), torch.tensor(np.ones(1)), torch.ones(1, dtype=torch.float16), whole.to(torch.float64)
        return [*by_default, drawn, *stated, torch.where(whole > 0, 0.5, 0.0), torch.cat([stated[0], whole]), whole * 2]

    expected = made()
    with default_dtype(dtype), torch_defaults():
        torch.testing.assert_close(made(), expected, rtol=0, atol=0)
