"""Enforces shape annotations under test, so that they cost users nothing."""

from beartype import beartype
from jaxtyping import install_import_hook

SHAPED = ["data.observation", "data.batch", "inference", "nn.domain", "nn.network", "deploy.predictor"]
SHAPED += ["domains.power.estimator", "gauge.model"]


def shapes_only(function):
    """Other wrong arguments must reach the package's own checks."""
    function.__annotations__ = {
        key: hint for key, hint in function.__annotations__.items() if "jaxtyping" in repr(hint)
    }
    return beartype(function)


def enforce():
    install_import_hook([f"lightning_gtl.{name}" for name in SHAPED], "tests.shapes.shapes_only")
