"""Sends a model's weights to a server over NCCL, as vLLM's trainer does, and compares its log-probs.

Usage: transfer.py TREEPO SERVED_FOLDER OTHER.safetensors
"""

import base64
import ctypes
import json
import os
import pickle
import re
import socket
import subprocess
import sys
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch.distributed

UINT8, FLOAT32, SUM = 1, 7, 0
POINTER, SIZE = ctypes.c_void_p, ctypes.c_size_t


class UniqueId(ctypes.Structure):
    _fields_ = [("internal", ctypes.c_byte * 128)]


def check(code):
    assert code == 0, code


class Sender:
    """Rank 0 of two."""

    def __init__(self):
        self.cuda = ctypes.CDLL("libcuda.so.1")
        self.nccl = ctypes.CDLL(os.environ.get("TREEPO_NCCL", "libnccl.so.2"))
        context, self.stream, self.comm, self.id = POINTER(), POINTER(), POINTER(), UniqueId()
        check(self.cuda.cuInit(0))
        check(self.cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0))
        check(self.cuda.cuCtxSetCurrent(context))
        check(self.cuda.cuStreamCreate(ctypes.byref(self.stream), 1))
        check(self.nccl.ncclGetUniqueId(ctypes.byref(self.id)))

    def upload(self, data):
        pinned, memory = POINTER(), POINTER()
        check(self.cuda.cuMemHostAlloc(ctypes.byref(pinned), SIZE(len(data)), 2))
        check(self.cuda.cuMemAlloc_v2(ctypes.byref(memory), SIZE(len(data))))
        ctypes.memmove(pinned, data, len(data))
        check(self.cuda.cuMemcpyHtoDAsync_v2(memory, pinned, SIZE(len(data)), self.stream))
        return memory

    def join(self):
        check(self.nccl.ncclCommInitRankScalable(ctypes.byref(self.comm), 2, 0, 1, ctypes.byref(self.id), None))
        zero = self.upload(bytes(4))
        check(self.nccl.ncclAllReduce(zero, zero, SIZE(1), FLOAT32, SUM, self.comm, self.stream))
        check(self.cuda.cuStreamSynchronize(self.stream))

    def send(self, data):
        at = self.upload(data)
        check(self.nccl.ncclBroadcast(at, at, SIZE(len(data)), UINT8, 0, self.comm, self.stream))
        check(self.cuda.cuStreamSynchronize(self.stream))

    def broadcast(self, tensors, buffer=None):
        """Packs as vLLM does from 0.35, if there is a buffer. These tensors need no padding."""
        if buffer:
            assert all(len(tensor) % 16 == 0 for tensor in tensors)
            stream = b"".join(tensors)
            tensors = [stream[at : at + buffer] for at in range(0, len(stream), buffer)]
        for data in tensors:
            self.send(data)


def read(file):
    length = int.from_bytes(file[:8], "little")
    header = json.loads(file[8 : 8 + length])
    header.pop("__metadata__", None)
    info = {
        "names": list(header),
        "dtype_names": [{"BF16": "bfloat16", "F32": "float32"}[t["dtype"]] for t in header.values()],
        "shapes": [t["shape"] for t in header.values()],
    }
    return info, [file[8 + length :][slice(*t["data_offsets"])] for t in header.values()]


def exercise(url, own, other):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def post(path, body=b""):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        try:
            return json.load(opener.open(urllib.request.Request(url + path, data)))
        except urllib.error.HTTPError as refusal:
            return json.load(refusal)

    def meanwhile(path, body, work):
        with ThreadPoolExecutor() as pool:
            answer = pool.submit(post, path, body)
            work()
            return answer.result()

    def logprobs():
        request = {"prompt": [1, 2], "max_tokens": 1, "seed": 1, "logprobs": 0}
        return post("/v1/completions", request)["choices"][0]["logprobs"]["token_logprobs"]

    before = logprobs()
    post("/v1/weights", other)
    after = logprobs()
    assert before != after
    assert json.load(opener.open(url + "/get_world_size")) == {"world_size": 1}
    assert "init_weight_transfer_engine" in post("/update_weights", {})["error"]["message"]

    sender, limit = Sender(), 200_000
    listener, stores = socket.create_server(("127.0.0.1", 0)), []
    port = listener.getsockname()[1]

    def join_by_store():
        stores.append(torch.distributed.TCPStore("127.0.0.1", port, 2, True, master_listen_fd=listener.detach()))
        stores[0].set("broadcast_from/0/0", pickle.dumps(sender.id))
        sender.join()

    group = {"rank_offset": 1, "world_size": 2}
    by_store = {"master_address": "127.0.0.1", "master_port": port}
    packing = {"packed": True, "packed_buffer_size_bytes": limit, "use_load_plan": False}
    meanwhile("/init_weight_transfer_engine", {"init_info": group | by_store | packing}, join_by_store)
    info, tensors = read(own)
    post("/pause?mode=keep")
    post("/start_weight_update", {"is_checkpoint_format": True})
    meanwhile("/update_weights", {"update_info": info}, lambda: sender.broadcast(tensors, limit))
    assert post("/finish_weight_update", {"weight_version": "7"})["weight_version"] == 7
    post("/resume")
    assert logprobs() == before

    # Empty lists repeat the last ones, and a version may be any text.
    post("/start_weight_update")
    meanwhile("/update_weights", {"update_info": {"names": [], "src": 0}}, lambda: sender.broadcast(tensors, limit))
    assert post("/finish_weight_update", {"weight_version": "step-8"})["weight_version"] == 8
    assert logprobs() == before

    # A refusal must not leave the trainer waiting, or change a weight.
    info, tensors = read(other)
    wrong = info | {"names": ["unknown", *info["names"][1:]]}
    answer = meanwhile("/update_weights", {"update_info": wrong}, lambda: sender.broadcast(tensors, limit))
    assert "no tensor" in answer["error"]["message"]
    assert logprobs() == before

    sender = Sender()
    by_id = {"nccl_unique_id_b64": base64.b64encode(bytes(sender.id)).decode()}
    meanwhile("/init_weight_transfer_engine", {"init_info": group | by_id}, sender.join)
    meanwhile("/update_weights", {"update_info": info}, lambda: sender.broadcast(tensors))
    assert logprobs() == after

    if "stand-in" in json.load(opener.open(url + "/server_info"))["device"]:  # only it can claim another version
        os.environ["STANDIN_NCCL"] = "22304"
        by_id = {"nccl_unique_id_b64": base64.b64encode(bytes(Sender().id)).decode()}
        message = post("/init_weight_transfer_engine", {"init_info": group | by_id})["error"]["message"]
        assert re.search(r"has loaded NCCL 2\.\d+\.\d+ .*TREEPO_NCCL", message), message
    print("the weights that came over NCCL give the same bits")


def main(treepo, served, other):
    flags = ["--device=cuda", "--port=0", "--kv-cache-memory=8MiB", "--max-num-seqs=8", "--prefill-chunk=8"]
    command = [treepo, "serve", f"--model={served}", "--until-stdin-closes", *flags]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server:
        while not (address := re.search(r" at (http://\S+)", line := server.stderr.readline())):
            assert line, "the server did not start"
            print(line, end="")
        exercise(address[1], Path(served, "model.safetensors").read_bytes(), Path(other).read_bytes())
        server.communicate()


if __name__ == "__main__":
    main(*sys.argv[1:])
