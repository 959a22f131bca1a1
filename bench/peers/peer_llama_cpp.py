"""Sampling by libllama. A path splits inside its cache, so nothing is computed twice: no server of its does better."""

import ctypes
import os
import runpy
import sys
from pathlib import Path
from typing import Any

from protocol import SETUP, Clock, Order, serve

FOLDER = Path(SETUP.llama_cpp).resolve()
PACKAGE = next(path for path in FOLDER.glob("llama_cpp_python-*") if path.is_dir())
GGUF = f"{SETUP.scratch}/model.gguf"
BATCH = 512
WEIGHTS = "q8_0" if SETUP.precision == "int8" else "bf16"


def convert() -> None:
    """Writes the model in as many bits as treepo's has. It leaves the tokenizer out, as orders hold ids."""
    source = PACKAGE / "vendor/llama.cpp"
    sys.path[:0] = [str(source), str(source / "gguf-py")]
    from conversion import base

    def set_vocab(self: Any) -> None:
        self._set_vocab_none()
        self.gguf_writer.add_vocab_size(self.hparams["vocab_size"])

    prepare = base.TextModel.prepare_metadata

    def prepare_metadata(self: Any, vocab_only: bool) -> None:
        self.set_vocab = lambda: set_vocab(self)
        prepare(self, vocab_only)

    base.TextModel.prepare_metadata = prepare_metadata
    base.ModelBase.no_mtp = True  # Qwen3.5's draft head, which nothing here uses
    sys.argv[1:] = [SETUP.model, "--outtype", WEIGHTS, "--outfile", GGUF]
    runpy.run_path(str(source / "convert_hf_to_gguf.py"), run_name="__main__")


def load() -> Any:
    if SETUP.avx2 and (FOLDER / "avx2").exists():  # a library that is loaded already wins over the one beside libllama
        ctypes.CDLL(str(FOLDER / "avx2/bin/libggml-cpu.so"), ctypes.RTLD_GLOBAL)
    os.environ["LLAMA_CPP_LIB_PATH"] = str(FOLDER / "build/bin")
    sys.path.insert(0, str(PACKAGE))
    import llama_cpp

    llama_cpp.llama_backend_init()
    return llama_cpp


if os.fork() == 0:  # the converter loads PyTorch, whose OpenMP libllama must not share
    convert()
    os._exit(0)
os.wait()
llama = load()
model = llama.llama_model_load_from_file(GGUF.encode(), llama.llama_model_default_params())
batch, sampler = llama.llama_batch_init(BATCH, 0, 1), llama.llama_sampler_init_dist(1)


def decode(context: Any, rows: list[tuple[int, int, int]], sample: bool) -> list[int]:
    """Computes rows of token, position and sequence, and returns the token that follows each if asked."""
    tokens = []
    for first in range(0, len(rows), BATCH):
        batch.n_tokens = min(BATCH, len(rows) - first)
        for i in range(batch.n_tokens):
            batch.token[i], batch.pos[i], batch.seq_id[i][0] = rows[first + i]
            batch.n_seq_id[i], batch.logits[i] = 1, sample
        assert llama.llama_decode(context, batch) == 0
        tokens += [llama.llama_sampler_sample(sampler, context, i) for i in range(batch.n_tokens) if sample]
    return tokens


def grow(order: Order, context: Any, prompts: list[list[int]]) -> float:
    """Grows some trees together, and returns the seconds that count."""
    memory, position, clock = llama.llama_get_memory(context), len(prompts[0]) - 1, Clock()
    for sequence, ids in enumerate(prompts):
        decode(context, [(token, i, sequence) for i, token in enumerate(ids[:-1])], sample=False)
    if order.warm:
        clock.start()
    last = [ids[-1] for ids in prompts]  # by sequence
    for width in order.widths:
        parents = len(last)
        for child in range(parents, width * len(prompts)):
            llama.llama_memory_seq_cp(memory, child % parents, child, -1, -1)
            last.append(last[child % parents])
        for _ in range(order.segment):
            last = decode(context, [(token, position, sequence) for sequence, token in enumerate(last)], sample=True)
            position += 1
    clock.stop()
    llama.llama_memory_clear(memory, False)
    return clock.seconds


def run(order: Order, clock: Clock) -> None:
    params, prompt, width = llama.llama_context_default_params(), len(order.prompts[0]), max(order.widths)
    # A unified cache shares a tree's cells, but each query then passes all of them: it suits one tree at a time.
    params.kv_unified = "split" not in order.setting
    together = 1 if params.kv_unified else min(len(order.prompts), max(1, 256 // width))
    if params.kv_unified:
        params.n_ctx = prompt + sum(order.widths) * order.segment
    else:
        params.n_ctx = together * width * (prompt + len(order.widths) * order.segment + 256)
    params.n_seq_max, params.n_batch, params.n_ubatch = together * width, BATCH, BATCH
    params.n_threads = params.n_threads_batch = SETUP.threads
    params.flash_attn_type = int(order.setting.startswith("flash"))
    context = llama.llama_init_from_model(model, params)
    groups = [order.prompts[i : i + together] for i in range(0, len(order.prompts), together)]
    clock.seconds = sum(grow(order, context, prompts) for prompts in groups)
    llama.llama_free(context)


one = ["flash attention", "plain attention"]
many = [f"{attention}, {cache} cache" for attention in one for cache in ("unified", "split")]
features = [
    f for f in ("AVX2", "AVX512", "AVX512_BF16", "NEON") if f"{f} = 1" in llama.llama_print_system_info().decode()
]
serve(f"of llama-cpp-python {llama.__version__} in {WEIGHTS}, built for {', '.join(features)}", one, many, run)
