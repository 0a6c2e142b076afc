"""Training speed by the setting of torch's threads, on an idle machine and with half its cores taken."""

import argparse
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pandas as pd

CORES = os.cpu_count() or 1
SETTINGS = {
    "torch's default": {"OMP_NUM_THREADS": str(CORES)},
    "one thread": {"OMP_NUM_THREADS": "1"},
    "gtl's default": {},
}
# Training graphs, for epochs of a few seconds.
CONFIGS = {"quick": 400, "paper": 100}
_VARIABLES = ("OMP_", "GOMP_", "MKL_", "OPENBLAS_")


def samples_per_second(config: str, variables: dict[str, str], rivals: int) -> float:
    """In the second epoch of a ``gtl fit``."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(_VARIABLES)} | variables
    sizes = {"train": CONFIGS[config], "pool": 0, "test": 0, "validation": 2, "calibration": 19}
    with tempfile.TemporaryDirectory() as folder, ExitStack() as running:
        for _ in range(rivals):
            rival = running.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            running.callback(rival.kill)
        options = {"default_root_dir": folder, "accelerator": "cpu", "max_epochs": 2, "limit_val_batches": 0}
        command = [sys.executable, "-m", "lightning_gtl", "fit", f"--config={config}"]
        command += [f"--data.{key}={value}" for key, value in sizes.items()]
        command += [f"--trainer.{key}={value}" for key, value in options.items()]
        subprocess.run(command, env=environment, check=True, capture_output=True)
        return pd.read_csv(next(Path(folder).rglob("metrics.csv")))["train/samples_per_second"].dropna().iloc[-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="*", default=list(CONFIGS), help=f"of {', '.join(CONFIGS)}")
    parser.add_argument("--rivals", type=int, nargs="+", default=[0, CORES // 2], help="busy loops to run beside it")
    options = parser.parse_args()
    for config in options.configs:
        for rivals in options.rivals:
            rates = {name: samples_per_second(config, variables, rivals) for name, variables in SETTINGS.items()}
            print(
                f"{config}, {rivals} rivals:",
                "; ".join(f"{name} {rate:.0f}" for name, rate in rates.items()),
                flush=True,
            )


if __name__ == "__main__":
    main()
