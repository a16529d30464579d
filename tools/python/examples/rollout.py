"""
A rollout by fork: one sandbox is set up, and 32 copies of it each try something else, at once.

    python3 rollout.py [IMAGE [COUNT]]
"""

import asyncio
import sys

from vmm import AsyncSandbox

# An episode changes the state that it finds, so each needs a copy of its own.
EPISODE = """
read -r position <state
position=$((position + $1))
echo $position >state
echo $((100 - (position - 13) * (position - 13)))
"""


async def reward(copy: AsyncSandbox, action: int) -> int:
    result = await copy.exec(["sh", "episode.sh", str(action)], check=True)
    return int(result.stdout)


async def main(image: str, count: int) -> None:
    async with AsyncSandbox(image) as base:
        await base.write("episode.sh", EPISODE)
        await base.write("state", "10\n")
        async with await base.fork(count) as copies:
            rewards = await asyncio.gather(*map(reward, copies, range(count)))
            best = rewards.index(max(rewards))
            print("rewards:", *rewards)
            print(f"best: action {best}, state", await copies[best].read_text("state"), end="")
        print("base: state", await base.read_text("state"), end="")


asyncio.run(
    main(sys.argv[1] if sys.argv[1:] else "python", int(sys.argv[2]) if sys.argv[2:] else 32)
)
