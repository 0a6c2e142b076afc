"""A site's file: its prior by bus, and enough of its grid to refuse another."""

import hashlib
import json

import numpy as np
import torch

from lightning_gtl.domains.power.pandapower_net import PandapowerGrid
from lightning_gtl.domains.power.site import SitePrior
from lightning_gtl.domains.power.slack_law import LAW_COLUMNS
from lightning_gtl.errors import InputError, listing
from lightning_gtl.io.files import PathLike
from lightning_gtl.io.tensor_file import SITE, reading_model, write_model

_MOST_FACTORS = 64


def _layout(net: PandapowerGrid) -> str:
    """Taps, switch states and impedances are left out: they change, or get corrected, and the customers stay."""
    parts = [net.buses.labels, *net.line.buses, *net.trafo.buses]
    return hashlib.sha256(json.dumps([[str(label) for label in part] for part in parts]).encode()).hexdigest()


def save_site(path: PathLike, net: PandapowerGrid, site: SitePrior) -> None:
    arrays = site._asdict() | {"ratings": net.ratings}
    tensors = {name: torch.from_numpy(np.ascontiguousarray(each, float)) for name, each in arrays.items()}
    write_model(path, {"method": SITE, "layout": _layout(net)}, tensors)


def load_site(path: PathLike, net: PandapowerGrid) -> SitePrior:
    with reading_model(path, SITE, "the site file") as (metadata, tensors):
        arrays, buses = {name: each.double().numpy() for name, each in tensors.items()}, len(net.buses.labels)
        ratings, site, remedy = arrays.pop("ratings"), SitePrior(**arrays), "adapt this one from its own history"
        if metadata["layout"] != _layout(net):
            sizes = f"it has {len(ratings)} buses, and this one {buses}" if len(ratings) != buses else None
            raise InputError(f"it is of another grid ({sizes or 'the buses or branches differ'}): {remedy}")
        factors = site.loadings.shape[1]
        if [each.shape for each in (*site, ratings)] != [
            (buses, 2),
            (buses, 3),
            (buses, factors, 2),
            (buses,),
            (buses, LAW_COLUMNS),
            (buses, 3),
        ]:
            raise InputError("it is damaged: its arrays do not match")
        pp, pq, qq = site.covariance.T
        is_sound = (pp >= 0) & (qq >= 0) & (pq**2 <= 1.001 * pp * qq) & (site.share >= 0) & (site.share <= 1)
        if factors > _MOST_FACTORS or not is_sound.all():
            raise InputError("it is damaged: it does not hold a covariance")
        if (other := ~np.isclose(ratings, net.ratings, rtol=1e-4, atol=1e-9).all(1)).any():
            raise InputError(
                f"it is of another grid (the ratings differ at bus {listing(net.buses.labels[other], 3)}): {remedy}"
            )
    return site
