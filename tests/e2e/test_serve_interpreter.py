"""E2B's code interpreter through `vmm serve`."""

import json

import pytest
from serve_rig import INTERPRETER_PORT


def execute(port, code, **fields):
    """The lines of the reply, by type."""
    reply = port.request("POST", "/execute", {"code": code, "language": None, **fields})
    assert reply.status == 200, reply.body
    lines = {}
    for line in map(json.loads, reply.body.splitlines()):
        lines.setdefault(line.pop("type"), []).append(line)
    return lines


def value(port, code, **fields):
    return execute(port, code, **fields)["result"][0]["text"]


@pytest.mark.soak
def test_code_and_contexts_on_an_image_without_the_interpreter(server):
    box = server.alice.create("python", envVars={"A": "sandbox"})
    port = box.at_port(INTERPRETER_PORT)
    both = "import os; os.environ['A'], os.environ.get('B')"
    assert value(port, both, env_vars={"A": "call", "B": "b"}) == "('call', 'b')"
    assert value(port, both) == "('sandbox', None)"

    lines = execute(port, f"x = len('{'é' * 5000}'); print('-' * x, end=''); 1 / 0")
    assert "".join(line["text"] for line in lines["stdout"]) == "-" * 5000
    assert lines["error"][0]["name"] == "ZeroDivisionError"
    assert lines["number_of_executions"] == [{"execution_count": 3}]
    assert execute(port, "-")["error"][0]["name"] == "SyntaxError"

    connection = port.send("POST", "/execute", {"code": "import time; print(1); time.sleep(1e4)"})
    with connection.getresponse() as reply:
        while b"stdout" not in reply.readline():
            continue
    connection.close()
    assert value(port, "x") == "5000"

    context = port("POST", "/contexts", {"language": "python", "cwd": "/tmp"})
    path, there = f"/contexts/{context['id']}", {"context_id": context["id"]}
    assert context in port("GET", "/contexts")
    assert value(port, "import os; y = 1; os.getcwd(), 'x' in dir()", **there) == "('/tmp', False)"
    port("POST", f"{path}/restart")
    assert value(port, "'y' in dir()", **there) == "False"
    port("DELETE", path)
    port("DELETE", path, status=404)
    port("POST", "/execute", {"code": "1", **there}, status=404)
    port("POST", "/contexts", {"cwd": "/absent"}, status=400)
    port("POST", "/contexts", {"language": "r"}, status=400)
    port("POST", "/execute", {"code": "1", "language": "js"}, status=400)
    port("GET", "/contexts", headers={"E2B-Traffic-Access-Token": None}, status=401)
    assert box.rpc("process.Process/List") == {"processes": []}


def test_an_image_without_python_says_so(server):
    port = server.alice.create("busybox").at_port(INTERPRETER_PORT)
    assert "python3" in port("POST", "/execute", {"code": "1"}, status=500)["message"]
