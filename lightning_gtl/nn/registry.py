"""Finds a domain or a network by the name that a file or a setting gives. Only a user's word imports other code."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Generic, TypeVar

from lightning_gtl.errors import InputError

if TYPE_CHECKING:
    from lightning_gtl.nn.domain import Domain
    from lightning_gtl.nn.network import DualPathNetwork

TRUSTED = "LIGHTNING_GTL_IMPORT"
Entry = TypeVar("Entry")


def trusted_modules() -> list[str]:
    return [name.strip() for name in os.environ.get(TRUSTED, "").split(",") if name.strip()]


def import_named(module: str) -> None:
    """Only for a module that the user has named. One that a file names could run anything."""
    try:
        import_module(module)
    except ImportError as error:
        raise InputError(f"{module} cannot be imported ({error}): is it on PYTHONPATH?") from error


class Registry(Generic[Entry]):
    """``homes`` are the modules of the built-in classes, which load on first use. No other class takes their names."""

    def __init__(self, homes: dict[str, str], unknown: str) -> None:
        self.classes: dict[str, type[Entry]] = {}
        self._homes, self._unknown = homes, unknown

    def add(self, name: str, kind: type[Entry]) -> None:
        if self._homes.get(name, kind.__module__) == kind.__module__:
            self.classes[name] = kind

    def find(self, name: str) -> type[Entry]:
        if name not in self.classes:
            for module in [self._homes[name]] if name in self._homes else trusted_modules():
                import_named(module)
        if name not in self.classes:
            cause = self._unknown.format(name=name, known=", ".join(self._homes | self.classes))
            raise InputError(f"{cause}: import the module that defines it, or name that in {TRUSTED}")
        return self.classes[name]


DOMAINS: "Registry[Domain]" = Registry(
    {
        "graph": "lightning_gtl.domains.field.domain",
        "grid": "lightning_gtl.domains.power.domain",
        "sensor network": "lightning_gtl.domains.sensors.domain",
    },
    "the model is of the domain {name!r}, and files never import code",
)
NETWORKS: "Registry[DualPathNetwork]" = Registry(
    {
        "chebyshev": "lightning_gtl.nn.node_network",
        "modal": "lightning_gtl.nn.modal_network",
        "anchored": "lightning_gtl.nn.pooled_network",
        "paper": "lightning_gtl.nn.pooled_network",
        "series": "lightning_gtl.domains.sensors.network",
    },
    "form must be one of {known}, not {name!r}. For a network of your own",
)
