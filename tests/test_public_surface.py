from importlib import import_module
from pathlib import Path

from tests.public_surface import reference, surface


def test_all_that_was_released_is_still_there():
    released = set((Path(__file__).parent / "fixtures/surface.txt").read_text().splitlines())
    assert len(released) > 800
    assert sorted(released - surface()) == []


def test_the_exported_names_are_those_of_the_reference():
    modules = map(import_module, ("lightning_gtl", "lightning_gtl.kernels", "lightning_gtl.gauge"))
    assert {f"{module.__name__}.{name}" for module in modules for name in module.__all__} == set(reference())
