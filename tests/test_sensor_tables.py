import warnings

import numpy as np
import pandas as pd
import pytest

from lightning_gtl import InputError
from lightning_gtl.domains.sensors.readers.headers import Reading
from lightning_gtl.domains.sensors.series import checked_series, read_series
from lightning_gtl.tables.times import Clock

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
nan = np.nan
IDS = ["7", "007", "773869", "1e5"]
EDGES = "source,target\n007,1e5\n1e5,773869\n773869,7\n"
WIDE = "time,007,1e5,773869\n2025-03-13 00:00,1.5,,3\n2025-03-13 01:00,4,5,\n2025-03-13 03:00,7,8,9\n"
VALUES = np.array([[nan, 1.5, 3, nan], [nan, 4, nan, 5], [nan] * 4, [nan, 7, 9, 8]])
HOURS = pd.date_range("2025-03-13", periods=4, freq="h")
LONG = pd.DataFrame(VALUES, pd.Index(HOURS, name="time"), pd.Index(IDS, name="station")).stack().reset_index(name="pm")


@pytest.fixture
def read(tmp_path):
    def read(readings=WIDE, graph=EDGES, history=None, positions=None, **settings):
        inputs = [graph, readings, history, positions]
        for index, each in enumerate(inputs):
            if isinstance(each, str):
                inputs[index] = tmp_path / f"{index}.csv"
                inputs[index].write_text(each, encoding="utf-8")
        series, past = checked_series(*inputs, Reading(**settings))
        return series if history is None else past

    return read


@pytest.mark.parametrize(
    "table",
    [
        WIDE,
        "Exported,2025-04-01\n\n" + WIDE + "\nEnd of report\n",
        WIDE.replace("time", "").replace("007", "007 [mph]").replace(",,", ",n/a,"),
        WIDE.replace("773869", "773869,Total").replace(",3\n", ",3,4.5\n") + "Total,12.5,13,12,37.5\n",
        WIDE + WIDE,
        LONG.to_csv(),
        LONG[::-1].to_csv(index=False) + "2025-03-13 00:00:00,Total,4.5\n",
        LONG.pivot(index="station", columns="time", values="pm").to_csv(),
    ],
)
def test_every_layout_gives_the_same_series(read, table):
    series = read(table)
    assert list(series.sensors) == IDS
    assert list(series.times) == list(HOURS)
    np.testing.assert_array_equal(series.values[..., 0], VALUES)


def test_clocks_that_differ_by_seconds_make_one_snapshot(read):
    series = read("time,sensor,value\n" + "".join(f"{t:%F %H:%M}:02,7,1\n{t:%F %H:%M}:07,007,2\n" for t in HOURS))
    assert list(series.times) == list(HOURS)
    assert series.values[:, :2, 0].tolist() == [[1, 2]] * 4


@pytest.mark.parametrize("table", ["battery,time,7\n90,0,1\n", "time,sensor,battery,pm\n0,7,90,1\n"])
def test_a_column_can_be_ignored(read, table):
    np.testing.assert_array_equal(read(table, columns=[("ignore", "Battery")]).values.ravel(), [1, nan, nan, nan])


@pytest.mark.parametrize(
    "graph",
    [
        "source,target,weight\na,b,1\nb,a,2\nTotal,2,3\n",
        "from,to,cost\na,b,1\nb,a,2\nInsgesamt,,3\n",
        "id,x,y\na,1,1\nb,2,4\nSumme,3,5\nAverage,1.5,2.5\n",
    ],
)
def test_a_row_of_totals_is_no_sensor(read, graph):
    with pytest.warns(UserWarning, match="holds totals"):
        assert list(read("time,a\n0,1\n", graph).sensors) == ["a", "b"]


def test_ids_that_look_alike_get_a_warning(read):
    with pytest.warns(UserWarning, match=r"'a b' and 'a\\xa0b' look alike"):
        read("time,c\n0,1\n", "source,target\na b,c\nc,a\u00a0b\n")


def test_workbooks_parquet_files_and_frames(read, tmp_path):
    edges = pd.DataFrame({"from": ["007", "1e5", "773869"], "to": ["1e5", "773869", "7"]})
    LONG.to_parquet(tmp_path / "long.parquet")
    LONG.pivot(index="time", columns="station", values="pm").to_excel(tmp_path / "wide.xlsx")
    edges.to_excel(tmp_path / "edges.xlsx", index=False)
    for source, graph in (
        (LONG, edges),
        (tmp_path / "long.parquet", edges),
        (tmp_path / "wide.xlsx", tmp_path / "edges.xlsx"),
    ):
        np.testing.assert_array_equal(read_series(source, graph)[0].values[..., 0], VALUES)


def test_ids_match_in_any_unicode_form_and_may_look_like_totals(read):
    series = read("time,SUM,Mu\u0308hle\n0,1,2\n", "id,x,y\nM\u00fchle,0,0\nSUM,1,1\n")
    assert series.values.ravel().tolist() == [2, 1]


def test_counts_that_look_like_ids_are_not_the_header(read):
    series = read("2,0\n0,1\n,\n1,2\n", "0 1\n1 2\n")
    np.testing.assert_array_equal(series.values[..., 0], [[1, nan, 0], [nan] * 3, [2, nan, 1]])


def test_a_graph_without_ids_takes_columns_in_order_and_the_history_by_name(read):
    past = read("t,b,c,a\n0,1,2,3\n", np.eye(3), history="t,a,b,c\n0,1,2,3\n")
    assert past.ravel().tolist() == [2, 3, 1]


def test_stated_columns_channels_and_gaps(read):
    columns = [("time", "wann"), ("sensor", "wo"), ("value", "v"), ("value", "u")]
    series = read("wann,wo,u,v\n01/02/2025,7,1,-999\n", columns=columns, clock=Clock(True), missing=[-999])
    assert series.times[0] == pd.Timestamp("2025-02-01")
    np.testing.assert_array_equal(series.values[0, 0], [nan, 1])


@pytest.mark.parametrize(
    ("written", "axis"),
    [
        ("10 0 5 25", "0 5 10 15 20 25"),
        ("0.1 0.2 0.4", "0.1 0.2 0.3 0.4"),
        ("010 008 009", "008 009 010"),
        ("0 7 18 31 32", "0 7 18 31 32"),
        ("2024-12 2025-01 2025-03", "2024-12-01 2025-01-01 2025-02-01 2025-03-01"),
        ("2024-12-31 2025-01-31 2025-03-31", "2024-12-31 2025-01-31 2025-02-28 2025-03-31"),
        ("20250130 20250131 20250202", "2025-01-30 2025-01-31 2025-02-01 2025-02-02"),
    ],
)
def test_a_regular_axis_gets_its_missing_rows(read, written, axis):
    assert " ".join(read("time,7\n" + "".join(f"{t},1\n" for t in written.split())).times.astype(str)) == axis


def test_what_is_left_out_or_doubtful_is_said(read):
    with pytest.warns(UserWarning, match="gap after 2025-03-13 03:00:00 is left out"):
        assert len(read(WIDE + "2052-03-13 04:00,1,2,3\n").times) == 5
    with pytest.warns(UserWarning, match="line 3, under 1e5, is 'error'"):
        assert np.isnan(read(WIDE.replace(",5,", ",error,")).values[1, 3])
    with pytest.warns(UserWarning, match="line 5 has no valid time"):
        assert len(read(WIDE + ",12.5,13,12\n").times) == 4
    with pytest.warns(UserWarning, match="ignored the readings' column statistic"):
        assert read("statistic,time,sensor,value\nmean,0,7,2\n").values[0, 0] == 2
    with pytest.warns(UserWarning, match="--missing=-999"):
        read(WIDE.replace(",,", ",-999,"))


@pytest.mark.parametrize("long", [False, True])
def test_one_row_changes_no_other(read, long):
    rng = np.random.default_rng(long)
    times = pd.date_range("2025-01-30", periods=7, freq="D", name="time")
    truth = pd.DataFrame(rng.normal(0, 900, (7, 4)).round(3), times, pd.Index(IDS, name="sensor"))
    truth = truth.mask(rng.random(truth.shape) < 0.2)
    rows = truth.stack().reset_index(name="value") if long else truth.reset_index()
    header, *lines = rows.sample(frac=1, random_state=0).to_csv(index=False).splitlines()
    for at in rng.choice(len(lines), 5, replace=False):
        keys = lines[at].split(",")[: 1 + long]
        without = truth.copy()
        without.loc[keys[0], keys[1:] or IDS] = nan
        blank = ",".join(keys) + "," * (header.count(",") - long)
        for instead, expected in ([], without), ([blank], without), ([""], without), ([lines[at]] * 2, truth):
            series = read("\n".join([header, *lines[:at], *instead, *lines[at + 1 :]]))
            found = pd.DataFrame(series.values[..., 0], series.times).reindex(times)
            np.testing.assert_array_equal(found, expected)


def test_edges_go_from_source_to_target(read):
    table = "time,a\n0,1\n"
    assert read(table, "a b 2\nb c 3\na b 2\nc a 1\n").operator.toarray().tolist() == [[0, 0, 1], [2, 0, 0], [0, 3, 0]]
    both = read(table, "from,to,cost\na,b,1\nb,c,2\nc,d,4\n", undirected=True).operator.toarray()
    weights = np.exp([-0.25, -1, -4])
    np.testing.assert_allclose(both, np.diag(weights, 1) + np.diag(weights, -1))


def test_a_frames_edge_is_never_taken_for_its_header(read):
    assert read("time,w\n0,1\n", pd.DataFrame({"u": ["u", "v"], "v": ["v", "w"]})).operator.nnz == 2


def test_coordinates_across_the_date_line_keep_their_distances(read):
    rng = np.random.default_rng(0)
    places = pd.DataFrame({"lon": (rng.uniform(178, 182, 30) + 180) % 360 - 180, "lat": rng.uniform(-19, -16, 30)})
    series = read("time,s0\n0,1\n", places.rename("s{}".format).to_csv())
    lon, lat = np.radians(places.to_numpy()).T
    haversine = np.sin((lat - lat[:, None]) / 2) ** 2
    haversine += np.cos(lat) * np.cos(lat[:, None]) * np.sin((lon - lon[:, None]) / 2) ** 2
    km = 2 * 6371 * np.arcsin(np.sqrt(haversine))
    np.testing.assert_allclose(np.linalg.norm(series.positions - series.positions[:, None], axis=2), km, rtol=1e-3)
    assert series.positions[:, 1].argmax() == lat.argmax()
    assert series.positions[:, 0].argmax() == (lon % (2 * np.pi)).argmax()
    near = np.isin(km.argsort(1).argsort(1), range(1, 9))
    np.testing.assert_array_equal(series.operator.toarray() > 0, near | near.T)


def test_positions_are_matched_by_id(read):
    table = "y,x,sensor id\n1,2,1e5\n3,4,7\n,,spare\n5,6,773869\n7,8,007\n"
    frame = pd.DataFrame({"y": [1, 3, 5, 7], "x": [2, 4, 6, 8]}, ["1e5", "7", "773869", "007"])
    for positions in table, frame, frame.rename_axis("id"), frame.reset_index(names="id"):
        assert read(positions=positions).positions.tolist() == [[4, 3], [8, 7], [6, 5], [2, 1]]


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        (
            {"readings": "time,7\n2025-10-26 02:00,5\n2025-10-26 02:00,6\n"},
            "7 has the values 5.0, 6.0 at 2025-10-26 02:00:00, in line 2, 3: if the clocks went back",
        ),
        ({"readings": "time,7,7\n0,1,2\n"}, "7 has the values 1.0, 2.0"),
        ({"readings": WIDE.replace("007", "07")}, "lacks the sensor 07"),
        ({"history": "time,sensor,value\n0,100000,1\n"}, r"2\.csv: the graph lacks the sensor 100000"),
        ({"readings": "time,sensor,u,v\n0,7,1,2\n"}, "which of u, v has the values"),
        ({"readings": WIDE + "time,1e5,007,773869\n"}, "line 5 is a header with other columns"),
        ({"readings": WIDE.replace("1.5", "inf")}, "007 in line 2 is infinite"),
        ({"readings": 'time,7\n0,"1,234"\n'}, "--decimal"),
        ({"readings": "time,7\n01/02/2025,1\n"}, "--day-first"),
        ({"readings": "time,7\n"}, "no rows"),
        ({"readings": "1.5,2.5,3\n4,5,6\n", "graph": np.eye(3)}, "lacks the sensor 1.5"),
        ({"readings": "sensor,value\na,1\nb,2\n", "graph": np.eye(2)}, "it has no ids"),
        ({"readings": np.ones((2, 4))}, "gives its nodes no order"),
        ({"graph": "source,target,weight\n7,007,1\n7,007,2\n"}, "line 3 gives the edge from 7 to 007 a second"),
        ({"graph": "source,target,weight\n7,007,\n"}, "weight in line 2 is empty"),
        ({"graph": "7,34.1,-118.2\n007,34.2,-118.3\n"}, "needs a header"),
        ({"graph": "id,lat,lon\n7,-118.2,34.1\n"}, "not within 90 degrees"),
        ({"graph": "id,lat,height\n7,1,2\n"}, "latitude and longitude"),
        ({"graph": "id,x,y\n7,1,2\n7,1,3\n"}, "7 is in the coordinates twice"),
        ({"positions": "id,x,y\n7,1,2\n"}, "positions lack the sensor 007"),
    ],
)
def test_bad_tables_name_their_cause(read, inputs, cause):
    with warnings.catch_warnings(action="ignore"), pytest.raises(InputError, match=cause):
        read(**inputs)
