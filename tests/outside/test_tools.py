"""Other people's programs against the server, each from an environment of its own."""

import json
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import mean

import httpx
import pytest
from treepo import Client, Server, TreepoError

UVX = [Path(sys.executable).with_name("uv"), "tool", "run", "-q", "--python", sys.executable, "--with", "torch==2.16.0"]
QUESTIONS = [
    ("The capital of France is", ["Paris", "a kind of cheese", "Berlin"]),
    ("Water freezes at", ["zero degrees Celsius", "noon", "100 °C"]),
    ("Two and two make", ["four", "five", "twenty-two, said the café's owner"]),
    ("A dog says", ["woof", "moo", "nothing at all"]),
]


def tool(package, *command, **options):
    subprocess.run([*UVX, "--from", package, *map(str, command)], check=True, **options)


def test_lm_eval_gets_the_log_likelihoods_of_its_own_back_end(serve, smol, tmp_path):
    (tmp_path / "rows.jsonl").write_text("\n".join(json.dumps({"q": q, "choices": c}) for q, c in QUESTIONS))
    task = {"task": "local", "dataset_path": "json", "dataset_kwargs": {"data_files": {"test": "rows.jsonl"}}}
    task |= {"test_split": "test", "output_type": "multiple_choice", "doc_to_text": "q", "doc_to_choice": "choices"}
    (tmp_path / "local.yaml").write_text(json.dumps(task | {"doc_to_target": 0, "metric_list": [{"metric": "acc"}]}))

    def scores(model, arguments):
        out = Path(tempfile.mkdtemp(dir=tmp_path))
        flags = [
            "--model",
            model,
            "--model_args",
            arguments,
            "--tasks",
            "local",
            "--include_path",
            ".",
            "--device",
            "cpu",
        ]
        tool("lm-eval[api,hf]==0.4.13", "lm_eval", *flags, "--log_samples", "--output_path", out, cwd=tmp_path)
        [samples] = out.glob("*/samples_*.jsonl")
        return [pair for line in samples.open() for pair in json.loads(line)["filtered_resps"]]

    with serve(smol) as url:
        ours = scores("local-completions", f"model={smol},base_url={url}/v1/completions")
    exact, rounded = (scores("hf", f"pretrained={smol},dtype={dtype}") for dtype in ("float32", "bfloat16"))
    own, theirs = ([abs(float(a[0]) - float(b[0])) for a, b in zip(x, exact, strict=True)] for x in (ours, rounded))
    print(
        f"mean and largest gap: {mean(own):.3f}, {max(own):.3f}; bf16: {mean(theirs):.3f}, {max(theirs):.3f}"
    )
    assert mean(own) < mean(theirs) and max(own) < max(theirs)
    assert [greedy for _, greedy in ours] == [greedy for _, greedy in exact]


def test_guidellm(serve, smol, tmp_path):
    with serve(smol) as url:
        flags = {
            "--backend": f"kind=openai_http,target={url}",
            "--profile": "kind=concurrent,streams=4",
            "--constraint": "kind=max_requests,count=8",
            "--data": "kind=synthetic_text,prompt_tokens=16,output_tokens=8",
            "--output": "kind=json,path=report.json",
        }
        tool("guidellm==0.8.1", "guidellm", "run", *sum(flags.items(), ("--disable-console",)), cwd=tmp_path)
    [benchmark] = json.loads((tmp_path / "report.json").read_text())["benchmarks"]
    assert not benchmark["requests"]["errored"]
    assert [request["output_tokens"] for request in benchmark["requests"]["successful"]] == [8] * 8


@pytest.mark.parametrize("package", ["vllm-router==0.1.17", "sglang-router==0.3.2"])
def test_a_router_spreads_completions(tiny, package):
    def free_port():
        with socket.create_server(("127.0.0.1", 0)) as listener:
            return str(listener.getsockname()[1])

    def served(server):
        return 'route="/v1/completions",status="200"' in httpx.get(f"{server.url}/metrics", trust_env=False).text

    request, port = {"model": "tiny", "seed": 1, "logprobs": 1, "temperature": 1}, free_port()
    with Server(tiny[0], served_model_name="tiny") as a, Server(tiny[0], served_model_name="tiny") as b:
        module = package.split("==")[0].replace("-", "_") + ".launch_router"
        flags = [
            "--host",
            "127.0.0.1",
            "--port",
            port,
            "--prometheus-host",
            "127.0.0.1",
            "--prometheus-port",
            free_port(),
        ]
        flags += ["--policy", "round_robin", "--worker-urls", a.url, b.url]
        router = subprocess.Popen([*UVX, "--from", package, "python", "-m", module, *flags])
        try:
            client, answers, deadline = Client(f"127.0.0.1:{port}"), [], time.monotonic() + 180
            while not (served(a) and served(b)):
                assert router.poll() is None and time.monotonic() < deadline
                try:
                    answers.append(client._call("POST", "/v1/completions", json=request | {"prompt": "one"})["choices"])
                except TreepoError as error:  # it is still starting
                    assert error.status in (None, 404, 503), error
                    time.sleep(0.5)
        finally:
            router.terminate()
            router.wait()
        assert answers == [a.complete("one", **request)["choices"]] * len(answers)


def test_schemathesis_finds_no_server_error(tiny, tmp_path):
    with Server(tiny[0], weights_dir=tmp_path, runs_dir=tmp_path, max_model_len=64, threads=1) as server:
        run = ["schemathesis", "run", f"{server.url}/openapi.json", "--checks", "not_a_server_error", "--seed", "1"]
        # After these two a request waits, so they come last.
        waits = "^/(sleep|pause)$"
        tool("schemathesis==4.32.5", *run, "--exclude-path-regex", waits, cwd=tmp_path)
        tool("schemathesis==4.32.5", *run, "--include-path-regex", waits, cwd=tmp_path)
        server.wake_up()
        server.resume()
        assert server.complete("a", max_tokens=1)["usage"]["completion_tokens"] == 1
