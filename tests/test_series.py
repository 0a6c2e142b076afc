import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch

from lightning_gtl import Graph, InputError
from lightning_gtl.domains.sensors.series import checked_series, read_series

PATH = sp.csr_array(np.eye(4, k=-1))
VALUES = np.array([[1, np.nan, 3, 4], [5, 6, np.nan, 8], [9, 10, 11, np.nan]])
PLACES = np.arange(8.0).reshape(4, 2)
DAYS = pd.date_range("2025-01-01", periods=3)
FRAME = pd.DataFrame(VALUES, DAYS, list("dcba"))
EDGES = {"edge_index": np.array([[0, 1, 2], [1, 2, 3]])}


@pytest.mark.parametrize(
    "readings",
    [
        VALUES[..., None],
        torch.tensor(VALUES, dtype=torch.bfloat16),
        np.ma.masked_equal(np.nan_to_num(VALUES, nan=-9).astype(int), -9),
        list(np.ma.masked_equal(np.nan_to_num(VALUES, nan=-9), -9)),
        np.where(np.isnan(VALUES), None, VALUES).tolist(),
        FRAME.astype("Int64"),
        pd.DataFrame(VALUES)[[2, 0, 3, 1]],
        pd.DataFrame(VALUES, columns=list("0123"))[list("2031")],
        pd.DataFrame(VALUES, columns=[1, 2, 3, 4]),
        pd.DataFrame(VALUES, ["31.01.2025", "01.02.2025", "02.02.2025"], [773869, 5000, 767541, 717447]),
    ],
)
def test_every_form_of_readings_gives_the_same_array(readings):
    series, past = checked_series(PATH, readings, readings)
    np.testing.assert_array_equal(series.values, VALUES[..., None], strict=True)
    np.testing.assert_array_equal(past, VALUES[..., None], strict=True)


def test_the_history_and_the_positions_follow_the_readings_labels():
    places = pd.DataFrame(PLACES, list("dcba")).sort_index()
    series, past = checked_series(PATH, FRAME, FRAME[["a", "d"]], places)
    assert list(series.sensors) == list("dcba")
    assert series.times.equals(DAYS)
    np.testing.assert_array_equal(series.positions, PLACES)
    np.testing.assert_array_equal(past[..., 0], VALUES * [1, np.nan, np.nan, 1])


def test_channels_are_matched_by_label():
    both = pd.concat({"u": FRAME, "v": -FRAME}, axis=1).swaplevel(axis=1)
    series, past = checked_series(PATH, both, both.iloc[:, ::-1])
    np.testing.assert_array_equal(series.values, np.stack([VALUES, -VALUES], -1))
    np.testing.assert_array_equal(past, series.values)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((VALUES.T,), "transpose"),
        ((FRAME.T,), "transpose"),
        ((VALUES[0],), "add an axis"),
        ((VALUES[:, :3],), "graph's 4 nodes"),
        ((np.nan_to_num(VALUES, nan=np.inf),), "infinity in the readings, at snapshot 0 of sensor 1"),
        (([[1, 2], [3]],), "rows of one length"),
        ((pd.DataFrame(VALUES, columns=[0, 1, 2, 9]),), "lacks the sensor 9"),
        ((pd.DataFrame(VALUES, columns=[0, 1, 2, 2]),), "sensor 2 is in the readings twice"),
        ((FRAME[::-1],), "not in the order of time"),
        ((FRAME.set_axis(DAYS.astype(str))[::-1],), "not in the order of time"),
        ((FRAME.reset_index(),), "make it the index"),
        ((FRAME, FRAME.rename(columns={"a": "z"})), "lacks the sensor z of the history"),
        ((VALUES, VALUES[:0]), "no snapshot in the history"),
        ((VALUES, VALUES * np.nan), "history holds no value"),
        ((VALUES, np.ones((5, 4, 2))), "history has 2 channels"),
        ((VALUES, None, PLACES.T), "transpose"),
        ((VALUES, None, PLACES * [[1], [np.nan], [1], [1]]), "position of the sensor 1"),
    ],
)
def test_bad_input_names_its_cause(arguments, cause):
    with pytest.raises(InputError, match=cause):
        checked_series(PATH, *arguments)


def test_every_source_gives_the_same_series(tmp_path):
    from torch_geometric.data import Data

    np.savez(tmp_path / "river.npz", **EDGES, values=VALUES, positions=PLACES)
    data = Data(edge_index=torch.tensor(EDGES["edge_index"]), state=torch.tensor(VALUES), pos=torch.tensor(PLACES))
    found = read_series([tmp_path, data, (PATH, VALUES, PLACES), {"operator": PATH, "values": FRAME, "pos": PLACES}])
    assert found[0].name == "river"
    for series in [*found, *read_series(tuple(found[:2]))]:
        assert (series.operator != PATH).nnz == 0
        np.testing.assert_array_equal(series.values[..., 0], VALUES)
        np.testing.assert_array_equal(series.positions, PLACES)
    assert read_series(Graph(PATH, np.full((2, 4, 1), 1 + 2j)))[0].values[0, 0].tolist() == [1, 2]
    assert read_series({**EDGES, "values": np.ones((2, 6))})[0].operator.shape == (6, 6)
