"""A model file that is damaged, or that lies, is refused by name. One that is whole opens."""

import hashlib
import json
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import lightning_gtl as gtl
from lightning_gtl.deploy.model_file import load_model, save_model
from lightning_gtl.gauge import Gauge
from lightning_gtl.gauge.model import BUNDLED
from lightning_gtl.io.stored_weights import restored
from lightning_gtl.io.tensor_file import write_model

FIXTURES = Path(__file__).parent / "fixtures"
GRID, GAUGE = "conditioned.safetensors", "gauge/residual-nodes.safetensors"
LOADERS = {GRID: load_model, GAUGE: Gauge.load}


def parts(path):
    with safe_open(path, "pt") as file:
        metadata = json.loads(file.metadata()["lightning_gtl"])
    return metadata, {name: value.clone() for name, value in load_file(path).items()}


def write_format_1(path, metadata, tensors):
    old = {key: value for key, value in metadata.items() if key != "sha256"} | {"format": 1}
    save_file(tensors, path, {"lightning_gtl": json.dumps(old)})


both_formats = pytest.mark.parametrize("write", [write_format_1, write_model])


@pytest.mark.parametrize("name", LOADERS)
def test_format_2_holds_what_format_1_did_under_the_documented_checksum(name):
    path = FIXTURES / "format-2" / Path(name).name
    (metadata, tensors), (old, old_tensors) = parts(path), parts(FIXTURES / "format-1" / name)
    torch.testing.assert_close(tensors, old_tensors, rtol=0, atol=0)
    stated, layout = metadata.pop("sha256"), {key: [str(each.dtype), each.shape] for key, each in tensors.items()}
    data = b"".join(tensors[key].numpy().tobytes() for key in sorted(tensors))
    assert hashlib.sha256(json.dumps([metadata, layout], sort_keys=True).encode() + data).hexdigest() == stated
    assert metadata == old | {"format": 2}
    LOADERS[name](path)


@pytest.mark.parametrize("name", LOADERS)
def test_a_changed_bit_anywhere_is_refused(tmp_path, name):
    whole = (FIXTURES / "format-2" / Path(name).name).read_bytes()
    for place in [*range(0, len(whole), 23), whole.index(b'format\\": 2') + 10]:
        (tmp_path / "spoilt").write_bytes(whole[:place] + bytes([whole[place] ^ 3]) + whole[place + 1 :])
        with pytest.raises(gtl.InputError, match="spoilt"):
            LOADERS[name](tmp_path / "spoilt")


@both_formats
@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("margin", value) for value in (-1, 0, float("nan"), float("inf"), "1", None, True)),
        *(("interval_scale", value) for value in ([], [1.0], [1.0, -1.0], [0, 0], 2.0)),
        *(("snapshots", value) for value in (0, 2.5, 10**9)),
        ("distance", "foo"),
        ("level", 1.0),
        ("exponents", [-9.0, 0.0]),
        ("w_x_limit", float("inf")),
        ("misfit_limit", float("nan")),
        ("lipschitz", -1),
    ],
)
def test_an_impossible_calibration_is_refused(tmp_path, write, name, value):
    metadata, tensors = parts(FIXTURES / "format-1" / GRID)
    metadata["calibration"][name] = value
    write(tmp_path / "model", metadata, tensors)
    with pytest.raises(gtl.InputError, match=r"model:? (is damaged|the calibration is damaged)"):
        load_model(tmp_path / "model")


@both_formats
@pytest.mark.parametrize(
    ("name", "tensor"),
    [
        (GRID, "student.head.0.weight"),
        (GRID, "target_scaling.std"),
        (GRID, "reference_latents"),
        (GAUGE, "head.weight"),
        (GAUGE, "inputs.mixing"),
    ],
)
def test_a_zeroed_tensor_is_refused(tmp_path, write, name, tensor):
    metadata, tensors = parts(FIXTURES / "format-1" / name)
    write(tmp_path / "model", metadata, tensors | {tensor: 0 * tensors[tensor]})
    with pytest.raises(gtl.InputError, match="is damaged"):
        LOADERS[name](tmp_path / "model")


def test_a_blank_sector_is_damage_only_without_a_checksum(tmp_path):
    metadata, tensors = parts(BUNDLED)
    max(tensors.values(), key=torch.numel).view(-1)[300:428] = 0
    write_model(tmp_path / "pruned", metadata, tensors)
    assert Gauge.load(tmp_path / "pruned").architecture.width == 128
    write_format_1(tmp_path / "spoilt", metadata, tensors)
    with pytest.raises(gtl.InputError, match="has been zeroed"):
        Gauge.load(tmp_path / "spoilt")


def test_an_untrained_output_layer_is_no_damage_but_a_zeroed_one_is(tmp_path):
    metadata, tensors = parts(FIXTURES / "format-1" / GRID)
    tensors["decoder.output.weight"].zero_()
    write_format_1(tmp_path / "model", metadata, tensors)
    with pytest.raises(gtl.InputError, match=r"decoder\.output\.weight has been zeroed"):
        load_model(tmp_path / "model")
    tensors["decoder.output.bias"].zero_()
    write_format_1(tmp_path / "model", metadata, tensors)
    save_model(tmp_path / "again", *load_model(tmp_path / "model"))
    again = {name.removeprefix("domain."): each for name, each in load_file(tmp_path / "again").items()}
    torch.testing.assert_close(again, tensors)


@pytest.mark.parametrize(
    ("name", "section", "key", "value", "cause"),
    [
        (GRID, "architecture", "width", 2**40, "far larger"),
        (GRID, "architecture", "student_layers", 10**9, "far larger"),
        (GRID, "architecture", "latent", 5, "latents of width 5"),
        (GRID, "architecture", "width", 4, "by its description"),
        (GRID, "channels", "descriptors", 2**40, "far larger"),
        (GRID, "channels", "accuracy", [0.1], "accuracy"),
        (GAUGE, "architecture", "layers", 10**9, "far larger"),
        (GAUGE, "architecture", "width", 2**40, "disagree on basis"),
        (GAUGE, "architecture", "flattenings", 10**9, "past the limit"),
        (GAUGE, "task", "classes", ["one"], "needs 3 names"),
    ],
)
def test_a_description_that_the_tensors_do_not_bear_out_is_refused(tmp_path, name, section, key, value, cause):
    metadata, tensors = parts(FIXTURES / "format-1" / name)
    metadata[section][key] = value
    write_model(tmp_path / "model", metadata, tensors)
    with pytest.raises(gtl.InputError, match=cause):
        LOADERS[name](tmp_path / "model")


def test_a_lazy_module_takes_its_shapes_from_the_file():
    weights = torch.nn.Linear(3, 2).state_dict()
    torch.testing.assert_close(restored(lambda: torch.nn.LazyLinear(2), weights).state_dict(), weights)
