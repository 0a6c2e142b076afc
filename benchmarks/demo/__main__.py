"""Simulate a tracer on many meshes, train and certify a model of it, and draw it beside the best classical method.

Meanwhile a second process runs the bundled models, since the first estimate of a grid compiles for minutes.
"""

import argparse
import io
import logging
import math
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lightning.pytorch import Callback, LightningModule, Trainer
from matplotlib.figure import Figure
from PIL import Image

from benchmarks.simulations.classical import fit_gaussian
from lightning_gtl.cli.fit import certificate_callback, configure, run
from lightning_gtl.cli.runs import quietly
from lightning_gtl.errors import InputError
from lightning_gtl.io import numba_cache
from lightning_gtl.io.files import replacing
from lightning_gtl.report.figures import maps
from lightning_gtl.report.metrics import TYPICAL_MAPS


class Progress(Callback):
    """A line for each validation, in place of the bars."""

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.sanity_checking or (report := certificate_callback(trainer).report) is None:
            return
        if (latest := report["history"][-1])["epoch"] != trainer.current_epoch:
            return
        news = []
        if "answer/unread_error" in latest:
            news.append(f"RMSE {latest['answer/unread_error']:.3f} on unseen meshes")
        if added := latest.get("expansion/added"):
            news.append(f"simulated and added the {added:.0f} least familiar meshes of the pool")
        if news:
            print(f"   epoch {trainer.current_epoch + 1}: {'; '.join(news)}")


def train(folder: Path, for_fit: list[str]) -> None:
    """``gtl fit --config simulations``, with one more baseline: the best peer of docs/results/simulations.md."""
    settings = [f"--trainer.default_root_dir={folder}", "--trainer.enable_progress_bar=false"]
    cli = configure(["--config=simulations", "--trainer.check_val_every_n_epoch=4", *settings, *for_fit])
    data, callback = cli.datamodule, certificate_callback(cli.trainer)
    print("1. Simulating a tracer that flows around obstacles, each time on a new geometry")
    data.trainer = cli.trainer  # which has no progress bar, so the simulations show none
    sizes = {name: len(graphs) for name, graphs in data.splits.items()}
    print(
        f"   {sizes['train']} meshes to train on, {sizes['calibration']} to calibrate the bound, "
        f"{sizes['validation']} unseen ones to test on, and {sizes['pool']} unsolved in a pool"
    )
    callback.baselines["Gaussian conditioning"] = fit_gaussian(data.splits["train"], data.meters, math.inf, seed=0)
    low, high = data.meters.rate
    print(f"2. Training for {cli.trainer.max_epochs} epochs, with sensors at {low:.1%} to {high:.1%} of the nodes")
    cli.trainer.callbacks.append(Progress())  # type: ignore[attr-defined]
    run(cli)
    assert callback.report is not None
    save_small(maps(callback.report)[TYPICAL_MAPS], folder / "maps.png")


def save_small(figure: Figure, path: Path) -> None:
    """The README's picture is a copy of this file. A palette makes it a third as large."""
    figure.savefig(image := io.BytesIO(), format="png", bbox_inches="tight")
    with replacing(path) as scratch:
        Image.open(image).convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE).save(scratch, "png", optimize=True)


@contextmanager
def in_background(module: str, *arguments: object) -> Iterator[subprocess.Popen]:
    command = [sys.executable, "-m", module, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to gtl fit.", allow_abbrev=False)
    parser.add_argument("--out", type=Path, default=Path("runs/demo"))
    options, for_fit = parser.parse_known_args()
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    # Its notice is of a long compilation, and the filter's takes seconds.
    logging.getLogger(numba_cache.__name__).setLevel(logging.ERROR)
    start = time.monotonic()
    with in_background("benchmarks.demo.bundled", options.out) as bundled:
        with quietly():
            train(options.out, for_fit)
        print("3. The bundled models, on files as users have them")
        if bundled.poll() is None:
            print("   still running: the first estimate of a grid compiles its solver, which takes minutes")
        lines, errors = bundled.communicate()
    if bundled.returncode:
        sys.exit(errors)
    print(lines, end="")
    print(f"Done in {time.monotonic() - start:.0f} s. Open {options.out / 'report.html'} in a browser.")


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        sys.exit(f"demo: error: {error}")
