"""What is known of every node and does not change, such as its height."""

import numpy as np
import pandas as pd

from lightning_gtl.domains.sensors.readers.arrays import numbers, rows_by_node
from lightning_gtl.domains.sensors.readers.labelled import labelled
from lightning_gtl.domains.sensors.readers.network import Network
from lightning_gtl.domains.sensors.steps.refit import known_nodes
from lightning_gtl.errors import InputError, listing
from lightning_gtl.io.limits import check_limit
from lightning_gtl.tables.notes import Notes


def covariate_names(covariates: object) -> list[str]:
    """The columns of the stations' table that ``covariates`` names, if that is what it does."""
    names = [covariates] if isinstance(covariates, str) else covariates
    return [*names] if isinstance(names, list | tuple) and all(isinstance(each, str) for each in names) else []


def checked_covariates(given: object, names: list[str], network: Network) -> pd.DataFrame | None:
    """[N, P]: those that are ``given`` as values, or else the stations' table's, of which ``names`` were asked for."""
    if given is None or covariate_names(given):
        given = network.covariates
        if lacking := [name for name in names if given is None or name not in given]:
            raise InputError(f"no table of coordinates has a column for the covariate {listing(lacking)}")
        if given is None or not given.shape[1]:
            return None
    elif (data := labelled(given)) is not None:
        given = data.to_pandas() if hasattr(data, "ndim") else data.to_dataframe()[[*data.data_vars]]
    if isinstance(given, pd.Series):
        given = given.to_frame()
    columns = None
    if isinstance(given, pd.DataFrame):
        columns = given.columns
        given = rows_by_node(given, network, "the covariates")
    elif not network.ordered:
        raise InputError("an edge list of ids gives its nodes no order: give the covariates as a DataFrame by sensor")
    array = numbers(given, "the covariates")
    if array.ndim not in (1, 2) or len(array) != network.nodes or not array.size or np.iscomplexobj(array):
        raise InputError(
            f"the covariates must be real and [nodes] or [nodes, covariates] with the graph's {network.nodes} nodes, "
            f"not of shape {array.shape}"
        )
    found = pd.DataFrame(array, network.sensors, columns)
    check_limit("the network", found.shape[1], "covariates")
    for name, column in found.items():
        if (unknown := ~np.isfinite(column.to_numpy())).any():
            raise InputError(f"the covariate {name} of the sensor {listing(network.sensors[unknown])} is not known")
    return found


def warn_of_extremes(covariates: pd.DataFrame, values: np.ndarray, history: np.ndarray | None, notes: Notes) -> None:
    is_known = known_nodes(values, history).any(axis=1)
    for name, column in covariates.items():
        low, high = column[is_known].min(), column[is_known].max()
        if (far := ~column.between(2 * low - high, 2 * high - low).to_numpy()).any():
            notes.warn(
                f"the covariate {name} of {listing(column.index[far], 3)} lies far outside the {low:g} to {high:g} "
                "of the sensors that were read, which cannot show its effect there"
            )
