"""The official MCP client, against the server that the arguments start."""

import asyncio
import sys

from mcp import Client, StdioServerParameters

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAA"
PNG += "DUlEQVR42mNkYPhfDwAChwGA60e6kgAAAABJRU5ErkJggg=="


async def use_tools(client):
    async def call(tool, **arguments):
        result = await client.call_tool(tool, arguments)
        assert not result.is_error, result
        return result.content

    assert len((await client.list_tools()).tools) == 9
    await call("write_file", path="dot.png", content=PNG, base64=True)
    await call("checkpoint")
    assert (await call("run_command", command="rm dot.png; echo gone"))[0].text.startswith("gone")
    assert (await client.call_tool("read_file", {"path": "dot.png"})).is_error
    await call("rollback")
    await call("fork")
    image = (await call("read_file", path="dot.png", sandbox="fork-1"))[1]
    assert (image.mime_type, image.data) == ("image/png", PNG)
    await call("drop", sandbox="fork-1")
    assert "dot.png" in (await call("list_files"))[0].text


async def main():
    server = StdioServerParameters(command=sys.argv[1], args=sys.argv[2:])
    for mode in "auto", "legacy":
        async with Client(server, mode=mode) as client:
            await use_tools(client)
            print(client.protocol_version)


asyncio.run(main())
