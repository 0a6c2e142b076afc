"""What ``gtl gauge pretrain`` and ``finetune`` share."""

import json
from typing import Any

from lightning_gtl.cli.runs import RunCLI, parsed, with_config_paths


def configured(command: str, module: type, data: type, settings: list[str], flags: dict[str, Any]) -> RunCLI:
    """The cpu config, then the user's configs and settings, then those of ``flags`` that were given."""
    given = [f"--{key}={_as_setting(value)}" for key, value in flags.items() if value not in (None, [])]
    # --print_config shows only what comes before it.
    last = [each for each in settings if each.startswith("--print_config")]
    arguments = ["--config", "cpu", *(each for each in settings if each not in last), *given, *last]
    return parsed(RunCLI, f"gtl gauge {command}", module, data, with_config_paths(arguments, f"gauge/{command}"), False)


def _as_setting(value: Any) -> str:
    return json.dumps(value, default=str) if isinstance(value, list) else str(value)
