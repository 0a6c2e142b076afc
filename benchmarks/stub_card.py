"""A Triton driver with no card behind it: kernels compile for the target, and a launch stops short of the device."""

from collections.abc import Callable
from types import SimpleNamespace

import triton
from triton.backends.compiler import GPUTarget

TARGETS = {
    "sm_80": GPUTarget("cuda", 80, 32),
    "sm_90": GPUTarget("cuda", 90, 32),
    "gfx942": GPUTarget("hip", "gfx942", 64),
}


def install(card: str, launcher: Callable[..., None] = lambda *_: None) -> None:
    """``launcher`` takes the place of Triton's compiled one: it gets the grid, Triton's handles and the arguments."""
    utils = SimpleNamespace(
        get_device_properties=lambda _: {"max_shared_mem": 227 * 1024},
        load_binary=lambda *_: ("module", "function", 0, 0, 1024),
        unload_module=lambda _: None,
    )
    driver = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda _: 0,
        get_current_target=lambda: TARGETS[card],
        launcher_cls=lambda *_: launcher,
        utils=utils,
    )
    triton.runtime.driver.set_active(driver)
