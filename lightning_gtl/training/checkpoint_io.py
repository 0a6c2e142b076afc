"""Makes a Trainer refuse a damaged checkpoint by its name."""

from typing import Any

from lightning.pytorch.plugins.io import CheckpointIO

from lightning_gtl.training.checkpoints import load_checked


class CheckedIO(CheckpointIO):
    """Wraps the strategy's plugin, which may be the user's own."""

    def __init__(self, plugin: CheckpointIO) -> None:
        self.plugin: CheckpointIO = plugin.plugin if isinstance(plugin, CheckedIO) else plugin

    def load_checkpoint(self, path: object, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return load_checked(self.plugin.load_checkpoint, path, *args, **kwargs)

    def save_checkpoint(self, *args: Any, **kwargs: Any) -> None:
        self.plugin.save_checkpoint(*args, **kwargs)

    def remove_checkpoint(self, *args: Any, **kwargs: Any) -> None:
        self.plugin.remove_checkpoint(*args, **kwargs)

    def teardown(self) -> None:
        self.plugin.teardown()
