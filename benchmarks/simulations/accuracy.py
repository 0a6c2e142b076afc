"""The default model beside classical and learned peers, each fitted for the same time on the same 400 graphs."""

from pathlib import Path

import pandas as pd

import lightning_gtl as gtl
from benchmarks.simulations import Estimate, protocol
from benchmarks.simulations.classical import CLASSICAL
from benchmarks.simulations.networks import NETWORKS
from benchmarks.study import Rows
from lightning_gtl.domains.field.simulators import Family

PEERS = CLASSICAL | NETWORKS


def model_path(out: Path, family: Family) -> Path:
    return out / f"{family}.safetensors"


def _errors(family: Family, method: str, estimate: Estimate) -> Rows:
    tested = {name: protocol.graphs(family, name, protocol.TEST_GRAPHS) for name in ("test", "crowded")}
    return [
        {"family": family, "method": method, "graphs": name, "rmse": protocol.mean_rmse(estimate, graphs)}
        for name, graphs in tested.items()
    ]


def _ours(family: Family, seconds: float, out: Path) -> Rows:
    """Its time includes the certificates, and 40 of its graphs are held out for them."""
    module, callback = gtl.DualPathModule(), gtl.CertificateCallback()
    data = gtl.GraphDataModule(protocol.graphs(family, "train", protocol.TRAINING_GRAPHS), protocol.METERS)
    protocol.fit(module, data, seconds, 0, callbacks=callback, check_val_every_n_epoch=5)
    module.save_model(model_path(out, family))
    return _errors(family, "ours", protocol.estimate_of(module))


def _peer(family: Family, seconds: float, method: str) -> Rows:
    training = protocol.graphs(family, "train", protocol.TRAINING_GRAPHS)
    return _errors(family, method, PEERS[method](training, protocol.METERS, seconds, 0))


def main() -> None:
    (options, steps), rows = protocol.started(__doc__, seconds=90), []
    for family in options.families:
        rows += steps.step(f"accuracy-{family}", _ours, family, options.seconds, options.out)
        for method in PEERS:
            rows += steps.step(f"accuracy-{family}-{method}", _peer, family, options.seconds, method)
    table = pd.DataFrame(rows).pivot_table("rmse", "method", ["graphs", "family"], sort=False)
    steps.table("accuracy", rows)
    print(table.to_string(float_format="{:.3f}".format))


if __name__ == "__main__":
    main()
