"""What both DataModules of sensor networks do with their tasks: build each once, and deal them to the ranks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, get_args

import numpy as np
import torch
from lightning.pytorch import LightningDataModule
from tqdm.auto import tqdm

from lightning_gtl.domains.sensors.episodes import Lesson, Task, Trial, lesson, lessons_of, trial
from lightning_gtl.domains.sensors.features import SpanFeatures
from lightning_gtl.domains.sensors.geometry import Operators
from lightning_gtl.domains.sensors.synthetic.draws import Rng
from lightning_gtl.errors import InputError, require_at_least
from lightning_gtl.training.loader import Built, Loader, drawn_epoch
from lightning_gtl.training.ranks import shows_progress

Split = Literal["train", "validation", "calibration", "reference", "test", "pool"]
Key = tuple[Split, int]


@dataclass
class Step:
    lessons: list[Lesson]
    operators: Operators
    names: list[str]
    counted: int  # 0 if it only keeps its rank in step

    @classmethod
    def of(cls, lessons: list[Lesson], counted: bool = True) -> "Step":
        scenes = [scene for each in lessons for scene in each.scenes]
        operators = Operators.of(
            [each.flow for each in scenes], [each.flow for each in scenes if each.node_statistics is not None]
        )
        return cls(lessons, operators, [each.name for each in lessons], len(lessons) * counted)

    @property
    def scenes(self) -> list[SpanFeatures]:
        return [scene for each in self.lessons for scene in each.scenes]


class TaskData(LightningDataModule):
    """A task depends on the seed, its split and its index alone. Each rank keeps its own share in memory."""

    kept_snapshots = 16

    def __init__(
        self, counts: dict[Split, int], read_share: tuple[float, float], batch_size: int, snapshots: int, seed: int
    ) -> None:
        super().__init__()
        require_at_least(
            1, batch_size=batch_size, snapshots=snapshots, train=counts["train"], validation=counts["validation"]
        )
        require_at_least(0, seed=seed, **{str(name): count for name, count in counts.items()})
        if len(read_share) != 2 or not 0 < read_share[0] <= read_share[1] < 1:
            raise InputError(f"read_share must be a range between 0 and 1, not {read_share}")
        self.counts, self.batch_size, self._read_share, self._snapshots, self._seed = (
            counts,
            batch_size,
            read_share,
            snapshots,
            seed,
        )
        self._lessons, self._trials = dict[Key, Lesson](), dict[Key, Trial]()
        self.added: list[tuple[int, int]] = []  # the first epoch, and the index in the pool
        self._rank, self._ranks = 0, 1

    def draw(self, split: Split, index: int, rng: Rng) -> Task:
        raise NotImplementedError

    def setup(self, stage: str) -> None:
        if self.trainer is not None:
            self.trainer.reload_dataloaders_every_n_epochs = 1  # type: ignore[attr-defined]
            self._rank, self._ranks = self.trainer.global_rank, self.trainer.world_size

    def train_dataloader(self) -> Loader[Step]:
        epoch = drawn_epoch(self.trainer)
        keys = self.training_keys(epoch)
        own = keys[self._rank :: self._ranks] or keys
        for key in self._shown([each for each in own if each not in self._lessons], "Preparing"):
            self.lesson(key)
        steps = -(-len(keys) // (self._ranks * self.batch_size))
        order = np.resize(
            np.random.default_rng([self._seed, epoch, self._rank, 2]).permutation(len(own)), (steps, self.batch_size)
        )
        return Loader(
            Built(steps, partial(self._step, [[own[each] for each in row] for row in order], epoch), epoch),
            0,
            items=len(keys),
        )

    def val_dataloader(self) -> Loader[Step]:
        return self._evaluation("validation")

    def test_dataloader(self) -> Loader[Step]:
        if not self.counts["test"]:
            raise InputError("there is nothing to test on: give the DataModule a test split")
        return self._evaluation("test")

    def state_dict(self) -> dict[str, list[tuple[int, int]]]:
        return {"added": self.added}

    def load_state_dict(self, state_dict: dict[str, list[tuple[int, int]]]) -> None:
        self.added = list(state_dict["added"])

    # The rest is not public.

    def training_keys(self, epoch: int) -> list[Key]:
        keys: list[Key] = [("train", index) for index in range(self.counts["train"])]
        return keys + [("pool", index) for first, index in self.added if first <= epoch]

    def lesson(self, key: Key) -> Lesson:
        if key not in self._lessons:
            self._lessons[key] = lesson(*self._task(key), max(self.kept_snapshots, self._snapshots))
        return self._lessons[key]

    def trials(self, split: Split) -> list[Trial]:
        """This rank's share."""
        keys: list[Key] = [(split, index) for index in range(self._rank, self.counts[split], self._ranks)]
        return [self._trial(key) for key in self._shown(keys, f"Preparing the {split} tasks")]

    def candidates(self) -> list[int]:
        """This rank's share of the pool that has not been added."""
        return sorted(set(range(self.counts["pool"])) - {index for _, index in self.added})[self._rank :: self._ranks]

    def _task(self, key: Key) -> tuple[Task, Rng]:
        rng = np.random.default_rng([self._seed, get_args(Split).index(key[0]), key[1], 1])
        return self.draw(*key, rng), rng

    def _trial(self, key: Key) -> Trial:
        if key not in self._trials:
            self._trials[key] = trial(self._task(key)[0])
        return self._trials[key]

    def _step(self, plan: list[list[Key]], epoch: int, index: int) -> Step:
        rng, lessons = np.random.default_rng([self._seed, epoch, self._rank, index, 3]), map(self.lesson, plan[index])
        return Step.of(
            [each.at(torch.from_numpy(rng.permutation(len(each.truth))[: self._snapshots])) for each in lessons]
        )

    def _evaluation(self, split: Split) -> Loader[Step]:
        def step(index: int) -> Step:
            own = index * self._ranks + self._rank
            return Step.of(lessons_of(self._trial((split, own % count)), self.kept_snapshots), own < count)

        count = self.counts[split]
        return Loader(Built(-(-count // self._ranks), step), 0)

    def _shown(self, keys: Sequence[Key], work: str) -> tqdm:
        return tqdm(keys, desc=work, leave=False, delay=2, disable=not shows_progress(self.trainer))
