import json
import shutil
import subprocess
import sys

import numpy as np
import onnxruntime
import pandapower as pp
import pandapower.networks
import pandas as pd
import pytest
import torch

import lightning_gtl as gtl
from lightning_gtl.cli.fit import configure
from lightning_gtl.cli.main import main
from lightning_gtl.deploy.model_file import BUNDLED, load_model
from lightning_gtl.domains.power.feeders import generate_feeders
from lightning_gtl.domains.power.prior import shaped
from lightning_gtl.report.grid_page import render_estimate
from tests.support import awkward_net, exact_readings, feeder_readings, gtl_fit, in_use, phasors
from tests.test_files import FORMAT_1


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder, net = tmp_path_factory.mktemp("inputs"), awkward_net()
    pp.to_json(net, str(folder / "grid.json"))
    pp.to_json(pandapower.networks.case39(), str(folder / "large.json"))
    exact_readings(in_use(net), [3, 8, 9], time="=1+<b>1").to_csv(folder / "readings.csv", index=False)
    (folder / "stranger.csv").write_text("time,bus,vm_pu\n0,404,1.0\n")
    (folder / "volts.csv").write_text("time,bus,vm_pu\n0,3,20150\n")
    (folder / "cut.safetensors").write_bytes(BUNDLED["estimator"].read_bytes()[:-100])
    (folder / "broken.yaml").write_text("trainer: [")
    return folder


@pytest.fixture(scope="module")
def paper(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paper")
    assert gtl_fit(folder, "--model.architecture.latent=8", config="paper") == 0
    return folder / "model.safetensors"


def write_case(folder, snapshots, seed=0, shift=0.0, sign=1):
    (feeder,) = generate_feeders(1, snapshots, gtl.FeederFamily(buses=(14, 16)), seed)
    folder.mkdir()
    pp.to_json(feeder.to_pandapower(), str(folder / "grid.json"))
    readings = feeder_readings(feeder)
    readings.assign(p_mw=sign * readings["p_mw"]).to_csv(folder / "readings.csv", index=False)
    index = pd.MultiIndex.from_product(map(range, feeder.voltage.shape), names=["time", "bus"])
    voltage = feeder.voltage.ravel() + shift
    pd.DataFrame({"vm_pu": np.abs(voltage), "va_degree": np.angle(voltage, deg=True)}, index).to_csv(
        folder / "truth.csv"
    )
    return str(folder)


def assert_refused(code, capsys, cause):
    message = capsys.readouterr().err.partition("gtl: error: ")[2]
    assert code == 2
    assert cause in message
    assert len(message) < 400


def test_fit_certifies_each_epoch_expands_and_leaves_a_model_that_estimates(run):
    history = json.loads((run / "certificate.json").read_text())["history"]
    assert [entry["epoch"] for entry in history] == [0, 1, 2, 3]
    assert history[-1]["expansion/training_graphs"] > history[0]["expansion/training_graphs"] == 200
    logged = pd.read_csv(run / "logs/version_0/metrics.csv")
    np.testing.assert_allclose(logged["sinkhorn/w_x"].dropna(), [entry["sinkhorn/w_x"] for entry in history], rtol=1e-5)
    assert (run / "report.html").read_text().count("data:image/png") == 18
    assert len(list(run.rglob("*.safetensors"))) == 1
    (feeder,) = generate_feeders(1, 16, gtl.FeederFamily(buses=(45, 45)), seed=0)
    result = gtl.Estimator.load(run / "model.safetensors").estimate(feeder.to_pandapower(), feeder_readings(feeder))
    assert np.sqrt(np.mean(np.abs(phasors(result.bus) - feeder.voltage.ravel()) ** 2)) < 0.004


def test_estimate_writes_its_tables_keeps_labels_as_text_and_never_imports_lightning(inputs, tmp_path):
    arguments = ["estimate", str(inputs / "grid.json"), str(inputs / "readings.csv"), "--out", str(tmp_path)]
    script = (
        f"import sys; from lightning_gtl.cli.main import main; main({arguments}); print('lightning' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout.endswith("False\n")
    result = gtl.Estimator.load().estimate(inputs / "grid.json", inputs / "readings.csv")
    for name in ("bus", "line", "trafo"):
        expected = getattr(result, name).assign(time="'=1+<b>1")
        pd.testing.assert_frame_equal(pd.read_csv(tmp_path / f"{name}.csv"), expected, rtol=1e-6, check_dtype=False)
    assert pd.read_csv(tmp_path / "rejected.csv").columns.tolist() == ["time", "bus", "quantity", "value", "reason"]
    assert json.loads((tmp_path / "verdict.json").read_text())["verdict"] == "certified"
    assert "=1+&lt;b&gt;1" in (tmp_path / "estimate.html").read_text()


def test_the_page_shows_bus_names_as_text():
    net = awkward_net()
    net.bus["name"] = [f"=<i>{label}" for label in net.bus.index]
    prepared, readings = gtl.Estimator.load().prepare(net), exact_readings(in_use(net), [50, 8])
    page = render_estimate(prepared.estimate(readings), ranking := prepared.rank_meters(readings))
    assert f"{ranking['bus'][0]} (=&lt;i&gt;{ranking['bus'][0]})" in page
    assert "<i>" not in page


def test_the_page_keeps_a_limits_digits_and_ranks_meters_unless_told_not_to(inputs, tmp_path):
    net = awkward_net()
    net.bus["min_vm_pu"], net.bus["max_vm_pu"] = 1.0555, 1.2
    pp.to_json(net, str(tmp_path / "grid.json"))
    arguments = [str(tmp_path / "grid.json"), str(inputs / "readings.csv"), "--out", str(tmp_path)]
    for flags in ([], ["--no-rank-meters"]):
        assert main(["estimate", *arguments, *flags]) == 0
        page = (tmp_path / "estimate.html").read_text()
        assert "<td>1.0555</td>" in page
        assert ("one more meter" in page) == (not flags)


@pytest.mark.parametrize(
    ("grid", "readings", "model", "cause"),
    [
        ("nowhere.json", "readings.csv", None, "nowhere.json does not exist"),
        ("grid.json", "nowhere.csv", None, "nowhere.csv does not exist"),
        ("grid.json", "readings.csv", "nowhere", "nowhere does not exist"),
        ("readings.csv", "readings.csv", None, "not pandapower JSON"),
        ("grid.json", "stranger.csv", None, "unknown bus 404"),
        ("grid.json", "volts.csv", None, "vm_pu is in the wrong unit: it seems to be in V"),
        ("grid.json", "readings.csv", "cut.safetensors", "truncated"),
        ("large.json", "readings.csv", "paper", "39 nodes, past this 'paper' model's N_max of 38"),
    ],
)
def test_estimate_refuses_by_cause_and_writes_nothing(inputs, paper, tmp_path, capsys, grid, readings, model, cause):
    options = [] if model is None else ["--model", str(paper if model == "paper" else inputs / model)]
    code = main(["estimate", str(inputs / grid), str(inputs / readings), *options, "--out", str(tmp_path / "out")])
    assert_refused(code, capsys, cause)
    assert not list(tmp_path.iterdir())


def test_estimate_takes_its_options_and_tells_what_it_understood_and_left_out(inputs, tmp_path, capsys):
    (tmp_path / "meters.csv").write_text("meter,bus,quantity,unit\nA,8,U,kV\nB,9,E,kWh\nC,=HYPERLINK(<b>),U,kV\n")
    (tmp_path / "wide.csv").write_text("Time;A;B;C\n01/02/2025 12:00;11,600;-150;20,100\n")
    options = ["--mapping", str(tmp_path / "meters.csv"), "--generation-positive", "--month-first", "--decimal=,"]
    options += ["--timezone=Europe/Berlin", "--interval-minutes=10", "--out", str(tmp_path)]
    assert main(["estimate", str(inputs / "grid.json"), *options, str(tmp_path / "wide.csv")]) == 0
    printed, bus = capsys.readouterr(), pd.read_csv(tmp_path / "bus.csv").set_index("bus")
    assert "gtl: warning: set aside the readings at unknown bus =HYPERLINK(<b>)" in printed.err
    assert "Note: the volts at bus 8 are phase-to-neutral" in printed.out
    assert "Note: bus 90, 91 is out of service or cut off" in printed.out
    assert bus.time[8] == "2025-01-02 12:00:00+01:00"
    np.testing.assert_allclose([bus.vm_pu[8], bus.p_mw[9]], [11.6 * 3**0.5 / 20, 0.9], atol=5e-3)
    assert pd.read_csv(tmp_path / "rejected.csv")["bus"].tolist() == ["'=HYPERLINK(<b>)"]
    assert "(<b>)" not in (tmp_path / "estimate.html").read_text()


def test_a_failed_write_leaves_the_earlier_results_whole(inputs, tmp_path, capsys):
    (tmp_path / "bus.csv").write_text("earlier")
    (tmp_path / "trafo.csv").mkdir()
    code = main(["estimate", str(inputs / "grid.json"), str(inputs / "readings.csv"), "--out", str(tmp_path)])
    assert_refused(code, capsys, "trafo.csv: it is a folder")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bus.csv", "trafo.csv"]
    assert (tmp_path / "bus.csv").read_text() == "earlier"


def test_a_paper_model_estimates_a_real_network(inputs, paper, tmp_path):
    arguments = [str(inputs / "grid.json"), str(inputs / "readings.csv"), "--model", str(paper), "--out", str(tmp_path)]
    assert main(["estimate", *arguments]) == 0
    assert np.nanmax(np.abs(phasors(pd.read_csv(tmp_path / "bus.csv")) - phasors(in_use(awkward_net()).res_bus))) < 0.1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--config", "nowhere.yaml"], "nowhere.yaml is neither a file nor a bundled config"),
        (["--config", "broken.yaml"], "broken.yaml"),
        (["--trainer.max_epoch_count=2"], "max_epoch_count"),
        (["--model.architecture.depth=2"], "depth"),
        (["--data.family.buses=[30,20]"], "buses must be (low, high)"),
        (["--model.architecture.heads=5"], "multiple of heads"),
        (["--model.architecture.form=paper", "--model.architecture.max_nodes=20"], "N_max of 20"),
        (["--trainer.strategy=fsdp", "--trainer.devices=2"], "FSDP is not supported"),
        (["--ckpt_path=readings.csv"], "is not a checkpoint"),
        (["--trainer.default_root_dir=readings.csv/run"], "readings.csv is a file"),
    ],
)
def test_fit_refuses_by_cause_and_writes_nothing(inputs, tmp_path, capsys, monkeypatch, options, cause):
    monkeypatch.chdir(inputs)
    assert_refused(gtl_fit(tmp_path, *options), capsys, cause)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_the_two_stage_configs_chain(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert gtl_fit("runs/teacher", config="teacher") == 0
    assert gtl_fit("runs/student", config="student") == 0
    assert [path.parent.name for path in tmp_path.rglob("model.safetensors")] == ["student"]


def test_the_bundled_model_is_small_and_has_its_configs_architecture():
    assert load_model(BUNDLED["estimator"])[0].architecture == configure(["--config", "estimator"]).model._architecture
    assert BUNDLED["estimator"].stat().st_size < 5e6


def test_certify_has_an_exit_code_for_each_outcome(tmp_path, capsys):
    # Its calibration is for four snapshots, and not for one.
    good, released = write_case(tmp_path / "good", 32), FORMAT_1 / "anchored.safetensors"
    for code, cause, arguments in [
        (0, "certified to an RMSE", [good]),
        (1, "past the tolerance", [good, "--tolerance=1e-5"]),
        (1, "does not hold", [good, write_case(tmp_path / "shifted", 32, shift=0.02)]),
        (1, "refused", [write_case(tmp_path / "flipped", 32, sign=-1)]),
        (3, "undecided", [write_case(tmp_path / "short", 1), f"--model={released}"]),
    ]:
        assert main(["certify", *arguments]) == code
        assert cause in capsys.readouterr().out
    assert_refused(main(["certify", good, "--recalibrate-to", str(tmp_path / "model")]), capsys, "have 2 blocks")


def test_certify_reads_the_readings_by_the_options_and_the_truth_as_it_is(tmp_path, capsys):
    case = write_case(tmp_path / "case", 32)
    assert main(["certify", case]) == 0
    plain, readings = capsys.readouterr().out, pd.read_csv(f"{case}/readings.csv", float_precision="round_trip")
    readings[["p_mw", "q_mvar"]] *= -1
    readings.rename(columns={"bus": "Ort"}).to_csv(f"{case}/readings.csv", index=False)
    assert_refused(main(["certify", case]), capsys, "--column")
    assert main(["certify", case, "--generation-positive", "--column", "Ort=bus"]) == 0
    assert capsys.readouterr().out == plain


def test_recalibration_widens_the_bound_to_the_users_own_errors(tmp_path):
    history, later = write_case(tmp_path / "history", 640, shift=0.01), write_case(tmp_path / "later", 32, shift=0.009)
    model = str(tmp_path / "own.safetensors")
    assert main(["certify", later]) == 1
    assert main(["certify", history, "--recalibrate-to", model]) == 0
    assert main(["certify", later, "--model", model, "--tolerance=0.03"]) == 0
    bus = gtl.Estimator.load(model).estimate(f"{later}/grid.json", f"{later}/readings.csv").bus
    assert pd.read_csv(f"{later}/truth.csv")["vm_pu"].between(bus["vm_low_pu"], bus["vm_high_pu"]).mean() > 0.9


def test_expand_trains_on_the_grid_that_the_run_does_not_cover(run, tmp_path, capsys):
    (feeder,) = generate_feeders(1, 1, gtl.FeederFamily(buses=(26, 26)), seed=1)
    grids = {"familiar": feeder.to_pandapower(), "foreign": pandapower.networks.create_cigre_network_mv("pv_wind")}
    for name, net in grids.items():
        pp.to_json(net, str(tmp_path / name))
    before, out = (run / "model.safetensors").read_bytes(), tmp_path / "out"
    assert (
        main(
            [
                "expand",
                str(run),
                *(str(tmp_path / name) for name in grids),
                "--out",
                str(out),
                "--epochs=1",
                "--budget=1",
            ]
        )
        == 0
    )
    printed = capsys.readouterr().out
    assert "foreign: added" in printed
    old, new = (json.loads((folder / "certificate.json").read_text())["history"][-1] for folder in (run, out))
    assert new["expansion/training_graphs"] == old["expansion/training_graphs"] + 16
    assert new["val/lipschitz"] > 0
    assert (run / "model.safetensors").read_bytes() == before != (out / "model.safetensors").read_bytes()

    options = [str(tmp_path / "foreign"), "--out", str(tmp_path / "again")]
    assert_refused(main(["expand", str(out), *options]), capsys, "start from the first run")
    lenient = shutil.copytree(run, tmp_path / "lenient") / "config.yaml"
    lenient.write_text(lenient.read_text().replace("coverage_threshold: null", "coverage_threshold: 1000"))
    assert main(["expand", str(lenient.parent), *options]) == 0
    assert "foreign: covered" in capsys.readouterr().out
    assert not (tmp_path / "again").exists()


@pytest.mark.parametrize("form", ["anchored", "paper"])
@pytest.mark.usefixtures("unchecked_shapes")
@pytest.mark.slow
def test_export_reproduces_the_network_on_a_feeder(paper, tmp_path, form):
    model = paper if form == "paper" else BUNDLED["estimator"]
    assert main(["export", "--model", str(model), "--out", str(tmp_path / "model.onnx")]) == 0
    (feeder,), network = generate_feeders(1, 1, gtl.FeederFamily(), seed=0), load_model(model)[0]
    graph = feeder.grid.graph(feeder.voltage, feeder.demand)
    readings = gtl.Meters().read(graph.signal, graph.unit, np.random.default_rng(0))
    seen = network.domain.screen(network.domain._observe([graph], [np.arange(1)], [readings]))
    latent = network.encode_readings(seen)
    decoded = network.decoder(latent, network.described(seen.descriptors), seen.node_mask)
    expected = network(seen)[1].mean if form == "paper" else shaped(decoded)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    found = session.run(None, {each.name: getattr(seen, each.name).squeeze().numpy() for each in session.get_inputs()})
    torch.testing.assert_close(list(map(torch.from_numpy, found)), [latent[0, 0], expected[0, 0]], rtol=1e-4, atol=1e-5)
