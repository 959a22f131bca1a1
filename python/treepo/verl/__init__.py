"""treepo as verl's rollout. verl imports this by itself, as a plugin; all that it does is register names."""

from collections.abc import Sequence
from typing import Any

import verl
from verl.trainer.ppo.core_algos import register_adv_est
from verl.workers.rollout.base import _ROLLOUT_REGISTRY
from verl.workers.rollout.replica import RolloutReplicaRegistry

from treepo.batch import tree_advantages

VERSION = "0.9.1"
ESTIMATOR = "tree_reinforce_plus_plus_baseline"


def _replica() -> Any:
    if verl.__version__ != VERSION:
        raise RuntimeError(f"treepo's adapter is for verl {VERSION}, and this is {verl.__version__}; install that one")
    from treepo.verl.replica import Replica

    return Replica


def _advantage(token_level_rewards: Any, response_mask: Any, index: Sequence[str], config: Any, **_: Any) -> Any:
    """verl gives an estimator no tree, so `trees.TreeManager` writes each row's path into its uid."""
    if not any("/" in uid for uid in index):
        raise ValueError(f"{ESTIMATOR} needs trees; set rollout.agent.agent_loop_manager_class to TreeManager")
    paths, options = [uid.split("/") for uid in index], config.get("adv_estimator_param") or {}
    advantages = tree_advantages(token_level_rewards.sum(dim=-1), response_mask, paths, **options)
    return advantages, advantages


RolloutReplicaRegistry.register("treepo", _replica)
_ROLLOUT_REGISTRY["treepo", "async"] = "treepo.verl.rollout.Rollout"
register_adv_est(ESTIMATOR)(_advantage)
