"""
Reinforcement learning on a Ray cluster. The driver prepares an environment and pushes its snapshot
once. An actor on each node pulls that, and forks it there for every rollout.

    python3 ray_rollouts.py s3://BUCKET/PREFIX [--image IMAGE] [--rounds N] [--rollouts N]

Each node needs vmm, this client, and AWS's variables in the environment of its `ray start`.
Only names, policies and rewards pass through Ray.
"""

from __future__ import annotations

import argparse
import math
import random
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

import vmm

STEPS, ACTIONS = 3, 3
LEARNING_RATE = 6.0
FORKS_AT_ONCE = 16

# A lock, which rewards each right digit of a combination that is only in this process's memory.
# An episode uses the process up, and a new one would choose another combination.
ENVIRONMENT = f"""
combination=$(od -An -N{STEPS} -tu1 /dev/urandom)
echo ready >rewards
for byte in $combination; do
    read -r action <actions
    echo $((action == byte % {ACTIONS})) >rewards
done
"""
STEP = 'echo "$0" >actions && cat rewards'

Policy = list[list[float]]  # at each step, a logit for each action
Episode = list[tuple[int, float]]  # at each step, the action and its reward


def softmax(logits: list[float]) -> list[float]:
    weights = [math.exp(logit - max(logits)) for logit in logits]
    return [weight / sum(weights) for weight in weights]


def reinforce(policy: Policy, episodes: list[Episode]) -> None:
    """One step along the policy's gradient, with the mean reward as the baseline."""
    for logits, outcomes in zip(policy, zip(*episodes)):
        chances = softmax(logits)
        baseline = sum(reward for _, reward in outcomes) / len(outcomes)
        for taken, reward in outcomes:
            size = LEARNING_RATE * (reward - baseline) / len(outcomes)
            for action, chance in enumerate(chances):
                logits[action] += size * ((action == taken) - chance)


def play(sandbox: vmm.Sandbox, policy: Policy) -> Episode:
    episode = []
    for logits in policy:
        (action,) = random.choices(range(ACTIONS), softmax(logits))
        said = sandbox.exec(["sh", "-c", STEP, str(action)], check=True, limit=16).stdout
        episode.append((action, float(said == "1\n")))
    return episode


class Host:
    """The actor. However its process ends, its sandboxes end too."""

    def __init__(self, snapshot: vmm.Transfer) -> None:
        name = vmm.pull(snapshot.url, digest=snapshot.digest).name
        try:
            self.base = vmm.Sandbox(name)
        finally:
            vmm.remove_snapshot(name)  # the sandbox keeps what it needs

    def roll_out(self, policy: Policy, count: int) -> list[Episode]:
        episodes: list[Episode] = []
        while batch := min(count - len(episodes), FORKS_AT_ONCE):
            with self.base.fork(batch) as forks, ThreadPoolExecutor(batch) as threads:
                episodes += threads.map(play, forks, [policy] * batch)
        return episodes

    def close(self) -> None:
        self.base.close()


def push_environment(image: str, place: str) -> vmm.Transfer:
    with vmm.Sandbox(image) as sandbox:
        sandbox.exec("mkfifo actions rewards", check=True)
        sandbox.start(ENVIRONMENT)
        sandbox.exec("cat rewards", check=True)
        return vmm.push(sandbox.checkpoint(), place, name=f"rollouts-{uuid.uuid4()}")


def start_host(node: str, snapshot: vmm.Transfer) -> Any:
    there = NodeAffinitySchedulingStrategy(node, soft=False)
    return ray.remote(Host).options(num_cpus=0, scheduling_strategy=there).remote(snapshot)


def stop_host(host: Any) -> None:
    with suppress(ray.exceptions.RayActorError):  # it has ended already
        ray.get(host.close.remote())


def train(hosts: list[Any], rounds: int, rollouts: int) -> Policy:
    policy = [[0.0] * ACTIONS for _ in range(STEPS)]
    shares = [len(range(first, rollouts, len(hosts))) for first in range(len(hosts))]
    for number in range(1, rounds + 1):
        parts = ray.get([host.roll_out.remote(policy, n) for host, n in zip(hosts, shares)])
        episodes = [episode for part in parts for episode in part]
        mean = sum(reward for episode in episodes for _, reward in episode) / len(episodes)
        counts = " + ".join(str(len(part)) for part in parts)
        print(f"round {number}: {counts} rollouts, mean reward {mean:.2f}", flush=True)
        reinforce(policy, episodes)
    return policy


def report(hosts: list[Any], policy: Policy) -> None:
    """The best actions, and what they earn on each host."""
    best = [logits.index(max(logits)) for logits in policy]
    greedy = [
        [0.0 if action == choice else -math.inf for action in range(ACTIONS)] for choice in best
    ]
    trials = ray.get([host.roll_out.remote(greedy, 1) for host in hosts])
    print("combination:", *best)
    print("its reward on each host:", *(int(sum(r for _, r in episode)) for (episode,) in trials))


def main() -> None:
    parser = argparse.ArgumentParser(description="RL rollouts on every node of a Ray cluster.")
    parser.add_argument("place", metavar="s3://BUCKET/PREFIX")
    parser.add_argument("--image", default="python", help="any with a shell")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--rollouts", type=int, default=32, help="in each round, on all nodes")
    options = parser.parse_args()
    if options.rollouts < 2:
        parser.error("--rollouts must be 2 or more, for one to be better than another")

    ray.init(address="auto")  # or $RAY_ADDRESS
    with ExitStack() as cleanup:
        snapshot = push_environment(options.image, options.place)
        cleanup.callback(vmm.remove_snapshot, snapshot.url)
        print("pushed", snapshot.url, flush=True)
        hosts = [start_host(node["NodeID"], snapshot) for node in ray.nodes() if node["Alive"]]
        for host in hosts:
            cleanup.callback(stop_host, host)
        report(hosts, train(hosts, options.rounds, options.rollouts))


if __name__ == "__main__":
    main()
