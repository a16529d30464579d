"""The Python client's push and pull, with a real S3 server. test_ray.py moves a snapshot."""

import asyncio
import pickle
from functools import partial

import pytest
from harness import Vmm
from python_client import client

pytestmark = pytest.mark.native


@pytest.fixture(autouse=True)
def credentials(bucket, monkeypatch):
    for variable in bucket.env.items():
        monkeypatch.setenv(*variable)


def awaited(function, *arguments, **keywords):
    return asyncio.run(function(*arguments, **keywords))


@pytest.mark.parametrize(
    ("push", "pull"),
    [
        (client.push, client.pull),
        (partial(awaited, client.async_push), partial(awaited, client.async_pull)),
    ],
    ids=["sync", "async"],
)
def test_an_image_moves_between_stores(push, pull, bucket, own_store, tmp_path):
    other = Vmm(tmp_path / "other")
    pushed = pickle.loads(
        pickle.dumps(push("static", bucket.url, name="moved", home=own_store.home))
    )
    assert (pushed.name, pushed.url) == ("moved", f"{bucket.url}/images/moved")
    with pytest.raises(client.Error, match="digest"):
        pull(pushed.url, digest=pushed.digest[:-8] + "0" * 8, home=other.home)
    assert pull(pushed.url, digest=pushed.digest, home=other.home) == pushed
    assert [image["name"] for image in other.json("image", "ls", "--json")] == ["moved"]
    with pytest.raises(client.Error, match="--help"):
        push("--help", bucket.url, home=own_store.home)


def test_cancelling_ends_a_push(bucket, own_store):
    async def cancel_midway():
        trap = bucket.relay.hold("PUT", "chunks/")
        pushing = asyncio.create_task(client.async_push("static", bucket.url, home=own_store.home))
        await asyncio.to_thread(trap.wait)
        pushing.cancel()
        with pytest.raises(asyncio.CancelledError):
            await pushing

    asyncio.run(cancel_midway())
    bucket.relay.mend()
    assert not bucket.list("images/")
    assert client.push("static", bucket.url, home=own_store.home).name == "static"
