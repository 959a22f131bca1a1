"""Tool calls through OpenAI's real clients, and the examples that train an agent."""

import json
import os
import pathlib
import subprocess
import sys

import agent_clients
import openai
import pandas
import pytest
from conftest import ROOT, SMOL

ROLLOUT = "actor_rollout_ref.rollout."


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("client", agent_clients.CLIENTS)
def test_a_forced_call_and_then_a_typed_answer(smol_url, client, stream):
    cities, answer = agent_clients.CLIENTS[client](smol_url, SMOL, stream, "required")
    assert cities[0] == "Paris"
    assert isinstance(answer, agent_clients.Weather)


def test_the_stream_of_responses_has_the_events_that_the_client_needs(smol_url):
    client = openai.OpenAI(base_url=smol_url + "/v1", api_key="none", max_retries=0)
    request = dict(model=SMOL, input=agent_clients.QUESTION, text_format=agent_clients.Weather, temperature=0)
    with client.responses.stream(**request) as stream:
        text = "".join(event.delta for event in stream if event.type == "response.output_text.delta")
        streamed = stream.get_final_response()
    assert streamed.output_parsed.model_dump() == json.loads(text)
    assert client.responses.parse(**request).output_text == text


def train(treepo, folder, *settings):
    env = os.environ | {"PATH": f"{pathlib.Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    common = [f"trainer.default_local_dir={folder}", "trainer={val_before_train:false,test_freq:-1,save_freq:-1}"]
    subprocess.run([treepo, "train", *settings, *common], cwd=ROOT, env=env, check=True)
    return pandas.read_json(folder / "metrics.jsonl", lines=True, precise_float=True)


@pytest.mark.slow
def test_an_agent_of_the_sdk_is_trained_with_no_gap(treepo, smol, tmp_path):
    subprocess.run([treepo, "data", "arithmetic", "--out", tmp_path, "--train", "2", "--test", "1"], check=True)
    (row,) = train(
        treepo,
        tmp_path / "run",
        "examples/agents/adder.yaml",
        f"data={{train_files:{tmp_path}/train.parquet,val_files:null,train_batch_size:2}}",
        f"actor_rollout_ref.model.path={smol}",
        f"{ROLLOUT}agent.num_workers=2",
        f"{ROLLOUT}n=2",
        "actor_rollout_ref.actor.entropy_coeff=0.01",
        "trainer.total_training_steps=1",
    ).to_dict("records")
    assert row["training/rollout_probs_diff_max"] == 0
    assert row["num_turns/max"] >= 4
    assert row["actor/grad_norm"] > 0


@pytest.mark.slow
def test_the_nano_model_calls_a_real_mcp_server(treepo, tmp_path):
    rows = train(
        treepo,
        tmp_path,
        "calculator-nano",
        f"{ROLLOUT}multi_turn.tool_config_path=examples/agents/mcp_tools.yaml",
        f"{ROLLOUT}infer_mode=tree",
        "nano.warmup_steps=100",
        "data.val_max_samples=4",
        "actor_rollout_ref.actor.entropy_coeff=0.01",  # so that the update computes tokens that have no advantage
        f"trainer={{total_training_steps:2,rollout_data_dir:{tmp_path}/dump}}",
    )
    assert (rows["training/rollout_probs_diff_max"] == 0).all()
    assert (rows["tools/lost_episodes"] == 0).all()
    outputs = pandas.read_json(tmp_path / "dump/1.jsonl", lines=True)["output"]
    calls = outputs.str.extractall(r'"(\d+)([+-]\d+)"}}</tool_call>=(-?\d+);').astype(int)
    assert len(calls) > 10
    assert (calls[0] + calls[1] == calls[2]).all()
