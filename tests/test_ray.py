"""Replicas on a local Ray cluster."""

import threading
import time

import httpx
import pytest
import ray
import tiny_models
from treepo import Server, TreepoError
from treepo.ray import Pool

PROMPTS = [f"prompt {i % 20}" for i in range(24)]
TREE = {"max_width": 8, "max_token_per_step": 32, "max_depth": 4, "seed": 5, "ignore_eos": True}


def finished(url):
    lines = httpx.get(f"{url}/metrics", trust_env=False).text.splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith("treepo:tree_trajectories_total"))


def test_a_batch_is_the_same_when_a_replica_dies_midway(tiny, caplog):
    with Server(tiny[1], threads=1) as one:
        want = [tree | {"weight_version": 1} for tree in one.rollout(PROMPTS, **TREE)]

    def kill_midway():
        while finished(pool.urls[0]) < 8 * 5:
            time.sleep(0.005)
        ray.kill(pool.actors[0])

    with ray.init("local", num_cpus=2, include_dashboard=False, object_store_memory=1 << 27), Pool(tiny[0], 2) as pool:
        assert pool.push_weights(tiny_models.load(tiny[1])) == 1
        with pytest.raises(TreepoError, match="top_p"):
            pool.rollout("a", top_p=2)
        threading.Thread(target=kill_midway, daemon=True).start()
        assert pool.rollout(PROMPTS, answers_each=16, **TREE) == want
        assert len(pool.actors) == 1 and "a replica has failed" in caplog.text
        assert 0 < finished(pool.urls[1]) < 8 * len(PROMPTS)
        ray.kill(pool.actors[0])
        with pytest.raises(TreepoError, match="every replica has failed"):
            pool.rollout("a")
