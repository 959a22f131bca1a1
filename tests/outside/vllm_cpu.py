"""Runs the weight-sending code of vLLM and TRL on a machine with no GPU, over the stand-in for NCCL.

The trainer engine, the packing, the HTTP clients and the TCPStore rendezvous are theirs. Only CUDA's streams and
vLLM's binding of NCCL are replaced. Usage: vllm_cpu.py vllm|trl|cuts ARGUMENTS, with vLLM's wheel on PYTHONPATH.
"""

import contextlib
import importlib.util
import json
import random
import sys
import types
from pathlib import Path
from unittest import mock

import torch
import transformers

sys.path.insert(0, str(Path(__file__).parent.parent / "gpucheck"))
from transfer import Sender  # noqa: E402


class Stream(contextlib.nullcontext):
    """A CUDA stream or event. The CPU has always finished."""

    def __init__(self, *_, **__):
        super().__init__()

    def synchronize(self, *_):
        pass

    record = wait_stream = wait_event = synchronize


class Communicator:
    """Takes the place of vLLM's PyNcclCommunicator."""

    disabled, device = False, torch.device("cpu")

    def __init__(self, group, device):
        from vllm.distributed.device_communicators.pynccl_wrapper import ncclUniqueId

        self.group, self.rank, self.sender = group, group.rank, Sender()
        group.broadcast_obj(ncclUniqueId.from_buffer_copy(self.sender.id), src=0)
        self.sender.join()

    def broadcast(self, tensor, src, stream=None):
        assert src == 0
        self.sender.send(tensor.detach().flatten().view(torch.uint8).numpy().tobytes())

    def destroy(self):
        pass


def import_vllm_in_part():
    """Leaves out the packages' __init__.py and the modules that would import all of vLLM's dependencies."""
    root = Path(importlib.util.find_spec("vllm").origin).parent
    for name in ["vllm", "vllm.distributed", "vllm.distributed.weight_transfer"]:
        spec = importlib.machinery.ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations.append(str(root.joinpath(*name.split(".")[1:])))
        sys.modules[name] = importlib.util.module_from_spec(spec)
    unused = "config config.parallel config.weight_transfer logger platforms sampling_params utils.system_utils"
    for name in [*(f"vllm.{name}" for name in unused.split()), "zmq", "zmq.asyncio", "pybase64"]:
        sys.modules[name] = mock.MagicMock(__spec__=importlib.machinery.ModuleSpec(name, None))
    sys.modules["vllm"].LLM = sys.modules["vllm"].RequestOutput = sys.modules["vllm"].SamplingParams = object
    sys.modules["vllm.distributed.device_communicators.pynccl"] = types.SimpleNamespace(PyNcclCommunicator=Communicator)

    from vllm.distributed.weight_transfer import nccl_common, nccl_engine, packed_tensor

    streams = {"Stream": Stream, "stream": Stream, "current_stream": Stream, "device_index": Stream}
    cuda = types.SimpleNamespace(**streams, current_device_index=lambda: 0, is_available=lambda: False)
    gpu_torch = types.SimpleNamespace(**vars(torch) | {"cuda": cuda, "accelerator": cuda, "Event": Stream})
    nccl_common.torch = nccl_engine.torch = packed_tensor.torch = gpu_torch
    torch.Tensor.record_stream = lambda *_: None


def send_by_vllm(url, model, saved, options):
    """Sends the model twice, changed in between, and saves what it sent last."""
    from vllm.distributed.weight_transfer import base, clients, nccl_engine
    from vllm.utils.network_utils import get_open_port

    options = json.loads(options)
    model = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=options.pop("dtype", "bfloat16"))
    info = nccl_engine.NCCLTrainerInitInfo(
        master_address="127.0.0.1", master_port=get_open_port(), world_size=2, rank=0, **options
    )
    engine = nccl_engine.NCCLTrainerWeightTransferEngine.trainer_init(
        info, client=clients.HTTPVLLMWeightSyncClient(url), source=base.ModuleSource(model)
    )
    for _ in range(2):
        for parameter in model.parameters():
            parameter.data += 0.01 * torch.randn_like(parameter)
        engine.send_weights()
    model.save_pretrained(saved)


def train_by_trl(url, model, saved):
    """Takes three steps of GRPO, sends the last weights too, and saves them with the trainer's log."""
    from datasets import Dataset
    from trl import GRPOConfig, GRPOTrainer
    from trl.generation.vllm_client import VLLMClient
    from vllm.utils.network_utils import get_open_port

    join = VLLMClient.init_communicator
    VLLMClient.init_communicator = lambda self, device: join(self, "cuda")  # it refuses a CPU
    config = GRPOConfig(
        saved,
        use_vllm=True,
        vllm_mode="server",
        vllm_server_base_url=url,
        vllm_group_port=get_open_port(),
        learning_rate=1e-2,
        max_steps=3,
        max_completion_length=4,
        num_generations=4,
        per_device_train_batch_size=4,
        temperature=0.7,
        logging_steps=1,
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        save_strategy="no",
    )

    def low_ids(completion_ids, **_):
        return [-sum(ids) / 100 for ids in completion_ids]

    trainer = GRPOTrainer(model, low_ids, config, Dataset.from_dict({"prompt": ["a", "b c", "d"]}))
    trainer.train()
    trainer.vllm_generation.sync_weights()
    trainer.model.save_pretrained(saved)
    Path(saved, "log.json").write_text(json.dumps(trainer.state.log_history))


def print_cuts():
    """Prints the size of each broadcast that this vLLM makes of some lists of tensors."""
    from vllm.distributed.weight_transfer import packed_tensor

    config = transformers.Qwen2Config(
        hidden_size=1536, intermediate_size=8960, num_hidden_layers=28, num_attention_heads=12, num_key_value_heads=2
    )
    config.tie_word_embeddings = True
    with torch.device("meta"):
        qwen = transformers.Qwen2ForCausalLM(config)
    cases = [([("bfloat16", list(p.shape)) for p in qwen.parameters()], 1 << 30)]
    draw = random.Random(0)
    for _ in range(40):
        dtypes = draw.choices(["bfloat16", "float16", "float32"], k=draw.randint(1, 8))
        cases.append(([(dtype, [draw.randint(1, 9), draw.randint(1, 9)]) for dtype in dtypes], draw.randint(16, 200)))

    def cut(specs, buffer):
        specs = [(shape, getattr(torch, dtype)) for dtype, shape in specs]
        if hasattr(packed_tensor, "chunks"):
            return [chunk.nbytes for chunk in packed_tensor.chunks(specs, buffer)]
        tensors = (("", torch.empty(shape, dtype=dtype, device="meta")) for shape, dtype in specs)
        chunks = iter(lambda: packed_tensor.pack_tensors(tensors, lambda item: item[1], buffer), None)
        return [chunk.packed_tensor.numel() for chunk in chunks]

    for specs, buffer in cases:
        lists = {"dtype_names": [dtype for dtype, _ in specs], "shapes": [shape for _, shape in specs]}
        case = lists | {"packed_buffer_size_bytes": buffer, "broadcasts": cut(specs, buffer)}
        print(json.dumps(case, separators=(",", ":")))


if __name__ == "__main__":
    import_vllm_in_part()
    {"vllm": send_by_vllm, "trl": train_by_trl, "cuts": print_cuts}[sys.argv[1]](*sys.argv[2:])
