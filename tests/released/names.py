"""Lists the names that programs rely on, one to a line: flags, config keys, routes, fields, metrics and Python's.

Usage: names.py TREEPO CHECKOUT
"""

import ast
import json
import pathlib
import re
import shutil
import subprocess
import sys
import tempfile
import urllib.request

import yaml

STORED_RUN = "trainer/testdata/runs/0.1.0-ppo"


def flags(treepo, *command):
    text = subprocess.check_output([treepo, *command, "--help"], text=True)
    name = " ".join(["treepo", *command])
    yield f"command {name}"
    for entry in re.split(r"\n(?= {2}-\w, --| {6}--)", text.partition("\nFlags:")[2])[1:]:
        short, flag = re.match(r" +(-\w, )?(--\S+)", entry).groups("")
        default = re.search(r"\(default (.*)\)$", " ".join(entry.split("\n\n")[0].split()))
        yield f"flag {name} {short}{flag}" + (f" = {default[1]}" if default else "")
    for child in re.findall(r"^  (\S+)", text.partition("Available Commands:")[2].split("\n\n")[0], re.M):
        if child not in ("help", "completion"):
            yield from flags(treepo, *command, child)


def leaves(value, path):
    if isinstance(value, dict) and value:
        for key, inner in value.items():
            yield from leaves(inner, [*path, key])
    else:
        yield f"key {'.'.join(path)} = {json.dumps(value)}"


def config_keys(treepo):
    command = [treepo, "train", "--dry-run", "actor_rollout_ref.model.path=model"]
    for estimator in ["gae", "prime"]:  # PRIME has keys and defaults of its own
        text = subprocess.check_output([*command, f"algorithm.adv_estimator={estimator}"], stderr=subprocess.DEVNULL)
        yield from (f"{line} under {estimator}" for line in leaves(yaml.safe_load(text), []))


def fields(node, spec, where, seen=()):
    """Yields every property and parameter below a part of an OpenAPI document."""
    if isinstance(node, list):
        for item in node:
            yield from fields(item, spec, where, seen)
    elif isinstance(node, dict) and "$ref" in node:
        if (name := node["$ref"].rsplit("/")[-1]) not in seen:
            yield from fields(spec["components"]["schemas"][name], spec, where, (*seen, name))
    elif isinstance(node, dict):
        if node.get("in") in ("query", "path"):
            yield f"field {where}?{node['name']}"
        for name, schema in node.get("properties", {}).items():
            yield f"field {where}.{name}" + (f" = {json.dumps(schema['default'])}" if "default" in schema else "")
            yield from fields(schema, spec, f"{where}.{name}", seen)
        for key, inner in node.items():
            if key != "properties":
                yield from fields(inner, spec, where, seen)


def server_names(treepo, checkout):
    command = [treepo, "serve", "--model", checkout / STORED_RUN / "model", "--port", "0", "--device", "cpu"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(found[1] for line in server.stderr if (found := re.search(r" at (http://\S+)", line)))
            body = json.dumps({"prompt": "a", "max_tokens": 2}).encode()
            urllib.request.urlopen(url + "/v1/completions", body).close()  # some metrics appear with their first value
            spec = json.load(urllib.request.urlopen(url + "/openapi.json"))
            metrics = urllib.request.urlopen(url + "/metrics").read().decode()
        finally:
            server.kill()
    for name, kind in re.findall(r"^# TYPE (\S+) (\S+)", metrics, re.M):
        if not name.startswith(("go_", "process_")):  # those are the library's
            yield f"metric {name} {kind}"
    for path, methods in spec["paths"].items():
        for method, operation in methods.items():
            yield f"route {method} {path}"
            yield from fields([operation.get("parameters"), operation.get("requestBody")], spec, f"{method} {path} in")
            yield from fields(operation["responses"].get("200"), spec, f"{method} {path} out")


def training_metrics(treepo, checkout):
    with tempfile.TemporaryDirectory() as work:
        shutil.copytree(checkout / STORED_RUN, work, dirs_exist_ok=True)
        keys = ["trainer.total_training_steps=3", "trainer.test_freq=1", "data.val_files=rows.jsonl"]
        keys += ["algorithm.use_kl_in_reward=true", "actor_rollout_ref.actor.use_kl_loss=true"]
        subprocess.run([treepo, "train", "recipe.yaml", *keys], cwd=work, check=True, capture_output=True)
        last = pathlib.Path(work, "run/metrics.jsonl").read_text().splitlines()[-1]
    return [f"metric {name}" for name in json.loads(last)]


def arguments(function, where):
    args = function.args
    positional = args.posonlyargs + args.args
    defaults = [None] * (len(positional) - len(args.defaults)) + args.defaults + args.kw_defaults
    for i, (arg, default) in enumerate(zip(positional + args.kwonlyargs, defaults, strict=True)):
        place = i if i < len(positional) else "*"
        yield f"python {where}({place}: {arg.arg}{'=' + ast.unparse(default) if default else ''})"
    if args.kwarg:
        yield f"python {where}(**)"


def definitions(body, where):
    for node in body:
        target = getattr(node, "target", None) or getattr(node, "targets", [None])[0]
        name = getattr(node, "name", None) or getattr(target, "id", "_")
        if name == "__all__":
            yield from (f"python {where}.{exported}" for exported in ast.literal_eval(node.value))
        elif not name.startswith("_") or name.endswith("__"):
            yield f"python {where}.{name}"
            if isinstance(node, ast.ClassDef):
                yield from definitions(node.body, f"{where}.{name}")
            elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                yield from arguments(node, f"{where}.{name}")


def python_names(checkout):
    for path in (checkout / "python/treepo").rglob("*.py"):
        module = ".".join(path.relative_to(checkout / "python").with_suffix("").parts).removesuffix(".__init__")
        yield from definitions(ast.parse(path.read_text()).body, module)


def names(treepo, checkout):
    parts = [flags(treepo), config_keys(treepo), server_names(treepo, checkout), training_metrics(treepo, checkout)]
    return set(python_names(checkout)).union(*parts)


if __name__ == "__main__":
    print(*sorted(names(sys.argv[1], pathlib.Path(sys.argv[2]).resolve())), sep="\n")
