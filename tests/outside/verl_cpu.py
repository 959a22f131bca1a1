"""A CPU platform for verl, which has none, so that its own trainer can run in a test."""

import functools
import types

import torch
import torch.distributed
from verl.plugin.platform.platform_cuda import PlatformCUDA
from verl.plugin.platform.platform_manager import PlatformRegistry

NOTHING = "empty_cache set_device synchronize memory_allocated memory_reserved max_memory_allocated max_memory_reserved"
DEVICE = types.SimpleNamespace(
    **vars(torch.cpu) | dict.fromkeys(NOTHING.split(), lambda *_: 0),
    mem_get_info=lambda *_: (1, 1),
    get_device_name=lambda *_: "CPU",
)


@PlatformRegistry.register(platform="cpu")
class CPU(PlatformCUDA):
    device_name, device_module = "cpu", DEVICE
    set_device = synchronize = empty_cache = set_allocator_settings = staticmethod(lambda *_: None)

    def current_device(self):
        return "cpu"

    def communication_backend_name(self):
        return "gloo"


def on_gloo(init):
    return functools.wraps(init)(lambda backend=None, **options: init("gloo", **options))


torch.distributed.init_process_group = on_gloo(torch.distributed.init_process_group)
