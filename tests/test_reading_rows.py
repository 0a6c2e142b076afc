"""Dropping, blanking or repeating any one row changes no other row's value."""

import random

import pandas as pd
import pytest

from tests.meter_files import read_in

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
# Each is read at buses 3 and 5. The second has the hour that repeats in autumn.
STARTS = ("2025-03-13 22:00", "2025-10-26 01:00")
PARTS = {"whole": [""], "phases": ["L1", "L2", "L3"], "meters": ["", ""], "directions": ["Import", "Export"]}
TIMES = ("local", "offset", "unix", "skewed", "spans")


def time_cells(form, start, length, skew):
    if form == "unix":
        return {"time": str(int(start.timestamp() * 1000))}
    if form == "spans":
        return {"date": f"{start:%d.%m.%Y}", "from": f"{start:%H:%M}", "to": f"{start + length:%H:%M}"}
    start += pd.Timedelta(seconds=skew * (form == "skewed"))
    return {"time": f"{start:%d.%m.%Y %H:%M}" if form == "local" else start.isoformat()}


def random_file(seed):
    """The rows, the time and bus of each, the power in kW at those, and the options."""
    draw, form, parts = random.Random(seed), TIMES[seed % len(TIMES)], list(PARTS)[seed % len(PARTS)]
    first, flag = pd.Timestamp(draw.choice(STARTS), tz="Europe/Vienna"), draw.choice(["good", "A", ""])
    rows, owners, powers, mapping = [], [], {}, {}
    for bus, minutes in ((3, 15), (5, draw.choice([15, 30]))):
        length, skew = pd.Timedelta(minutes=minutes), draw.randrange(-30, 30)
        for start in pd.date_range(first, first + pd.Timedelta("6h"), freq=length):
            for number, part in enumerate(PARTS[parts]):
                meter, energy = f"M{bus}-{number * (parts == 'meters')}", draw.randrange(200, 400) / 10
                mapping[meter] = {"meter": meter, "bus": bus, "add": parts == "meters"}
                cells = {"meter": meter, "quantity": f"P {part}", "value": str(energy), "unit": "kWh", "status": flag}
                rows.append(time_cells(form, start, length, skew + draw.randrange(3)) | cells)
                owners.append((start, bus))
                powers[start, bus] = powers.get((start, bus), 0) + energy * 60 / minutes * (
                    -1 if part == "Export" else 1
                )
    return rows, owners, powers, {"mapping": pd.DataFrame(mapping.values()), "timezone": "Europe/Vienna"}


def changed(rows, number, change, draw):
    row = rows[number]
    if change == "repeat last":
        return [*rows, row]
    blanked = row | {draw.choice(list(row)): draw.choice(["", "#N/A"])}
    put = {"drop": [], "blank": [dict.fromkeys(row, "")], "blank a cell": [blanked], "repeat": [row, row]}[change]
    return rows[:number] + put + rows[number + 1 :]


def powers_in(folder, rows, options):
    readings = read_in(folder, pd.DataFrame(rows).to_csv(index=False), **options)
    power = pd.DataFrame(1e3 * readings.values[:, :, 2], readings.times, readings.places.buses)
    return power.stack(future_stack=True).dropna().to_dict()


@pytest.mark.parametrize("seed", range(len(TIMES) * len(PARTS)))
def test_one_row_changes_no_other(tmp_path, seed):
    (rows, owners, powers, options), draw = random_file(seed), random.Random(seed)
    assert powers_in(tmp_path, rows, options) == pytest.approx(powers)
    for change in ("drop", "blank", "blank a cell", "repeat", "repeat last"):
        number = draw.choice([0, len(rows) - 1, *draw.sample(range(len(rows)), 4)])
        found, expected = powers_in(tmp_path, changed(rows, number, change, draw), options), dict(powers)
        # Its own value may go, but never becomes another.
        if owners[number] not in found and "repeat" not in change:
            del expected[owners[number]]
        assert found == pytest.approx(expected), (change, rows[number])


def wide_file(seed):
    """A column for each meter. M5 counts over half hours, so every other row lacks it."""
    draw, form = random.Random(seed), TIMES[seed % len(TIMES)]
    first, length = pd.Timestamp(draw.choice(STARTS), tz="Europe/Vienna"), pd.Timedelta("15min")
    starts = pd.date_range(first, periods=24, freq=length)
    rows = [
        time_cells(form, start, length, 0)
        | {"M3": draw.randrange(200, 400) / 10, "M5": "" if number % 2 else draw.randrange(200, 400) / 10}
        for number, start in enumerate(starts)
    ]
    powers = {(start, 3): 4 * row["M3"] for start, row in zip(starts, rows, strict=True)}
    powers |= {(start, 5): 2 * row["M5"] for start, row in zip(starts[::2], rows[::2], strict=True)}
    mapping = pd.DataFrame({"meter": ["M3", "M5"], "bus": [3, 5], "quantity": "P", "unit": "kWh"})
    if form == "spans":
        mapping["interval_minutes"] = [None, 30]
    return rows, starts, powers, {"mapping": mapping, "timezone": "Europe/Vienna"}


@pytest.mark.parametrize("seed", range(2 * len(TIMES)))
def test_one_row_of_a_wide_table_changes_no_other(tmp_path, seed):
    (rows, starts, powers, options), draw = wide_file(seed), random.Random(seed)
    for change in ("drop", "blank", "blank a cell", "repeat", "repeat last"):
        number = draw.randrange(len(rows))
        found = powers_in(tmp_path, changed(rows, number, change, draw), options)
        kept = {key: powers[key] for key in powers if key in found or key[0] != starts[number] or "repeat" in change}
        assert found == pytest.approx(kept), (change, rows[number])
