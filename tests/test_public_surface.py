from pathlib import Path

from tests.public_surface import surface


def test_all_that_was_released_is_still_there():
    released = set((Path(__file__).parent / "fixtures/surface.txt").read_text().splitlines())
    assert len(released) > 800
    assert sorted(released - surface()) == []


def test_nothing_is_exported_by_accident():
    released = (Path(__file__).parent / "fixtures/surface.txt").read_text().splitlines()
    exported = {path.rpartition(".") for path in surface().difference(released) if "(" not in path}
    new = {
        name
        for module, _, name in exported
        if module in ("lightning_gtl", "lightning_gtl.kernels", "lightning_gtl.gauge")
    }
    assert new == {
        "Collate",
        "Domain",
        "Observation",
        "Screened",
        "Posterior",
        "GaussianUpdate",
        "ChebConv",
        "cheb_filter",
        "SimulationDataModule",
        "ComplexChebConv",
        "RealChebConv",
        "SeriesArchitecture",
        "SeriesDataModule",
        "SeriesModule",
        "SiteFamily",
        "SyntheticSeriesDataModule",
    }
