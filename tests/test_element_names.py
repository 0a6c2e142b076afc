"""The net's names in an estimate's tables."""

import pandas as pd
import pytest

import lightning_gtl as gtl
from lightning_gtl.report.grid_page import render_estimate
from lightning_gtl.report.tables import write_csv
from tests.substation import operated, substation


@pytest.fixture(scope="module")
def found():
    net, readings = substation(), operated(substation(), count=16).readings
    for table in ("bus", "line", "trafo"):
        net[table]["name"] = [f"={table} {index}" for index in net[table].index]
    net.bus.loc[3, "name"] = None
    net.bus["min_vm_pu"], net.bus["max_vm_pu"], net.line["max_loading_percent"] = 1.01, 1.1, 20
    readings.loc[readings["bus"] == 13, "vm_pu"] += 0.04
    prepared = gtl.Estimator.load().prepare(net)
    return prepared.estimate(readings), prepared.rank_meters(readings)


def test_every_table_names_its_elements(found):
    result, ranking = found
    for table, element in (
        *((each, "bus") for each in (result.bus, result.violations, result.rejected, ranking)),
        (result.line, "line"),
        (result.trafo, "trafo"),
        *((each, None) for each in (result.overloads, result.findings, result.meters)),
    ):
        places = [(element, each) for each in table[element]] if element else table[["element", "index"]].to_numpy()
        assert len(table)
        assert table["name"].tolist() == [f"={kind} {k}" * ((kind, k) != ("bus", 3)) for kind, k in places]


def test_the_page_names_the_asset_behind_each_peak(found):
    result, page = found[0], render_estimate(*found)
    bus, line = result.bus.loc[result.bus["vm_pu"].idxmin()], result.line.loc[result.line["loading_percent"].idxmax()]
    assert f"lowest voltage: bus {bus['bus']} ({bus['name']}), at {bus['time']}" in page
    assert f"highest branch loading: line {line['line']} ({line['name']}), at {line['time']}" in page


def test_a_name_stays_text_in_a_spreadsheet_and_out_of_the_nets_results(found, tmp_path):
    write_csv(found[0].line, tmp_path / "line.csv")
    assert pd.read_csv(tmp_path / "line.csv")["name"][0] == "'=line 0"
    found[0].write_to(net := substation(), found[0].bus["time"][0])
    assert "name" not in net.res_bus_est
