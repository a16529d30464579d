"""`vmm exec`: streams, results, and what a command finds around it."""

import os
import random
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from agent_client import Agent
from harness import PATIENCE, repeats, wait_until
from processes import descriptor_count, read_until

ESCAPERS = "setsid sleep 7001 & (sleep 7002 &); (setsid sh -c 'sleep 7003 &' &)"


def result_of(vmm, sandbox, script, *flags, status):
    return vmm.json("exec", "--json", *flags, sandbox, "--", "sh", "-c", script, status=status)


def sleepers(vmm, sandbox):
    return re.findall(r"^sleep (700\d)", vmm.sh(sandbox, "ps -o args"), re.MULTILINE)


def test_arguments_environment_directory_and_user_arrive(vmm, small_sandbox):
    flags = ["-e", "GIVEN=a b", "-e", "PASSED", "--cwd", "/etc", "-u", "root", small_sandbox]
    script = 'printf "[%s]" "$@" "$GIVEN" "$PASSED" "$SECRET" "$PWD" "$(id -u)"'
    argv = ["sh", "-c", script, "sh", "", "two words", "é*\n"]
    output = vmm.text("exec", *flags, "--", *argv, env={"PASSED": "on", "SECRET": "leak"})
    assert output == "[][two words][é*\n][a b][on][][/etc][0]"


def test_binary_streams_are_exact_and_apart(vmm, small_sandbox):
    data = random.Random(1).randbytes(300_000) + b"\r\n\n\x03\x04"
    script = "tee copy; cat copy >&2; exit 7"
    done = vmm("exec", "-i", small_sandbox, "--", "sh", "-c", script, input=data, status=7)
    assert done.stdout == data and done.stderr == data


def test_a_character_written_byte_by_byte_decodes(vmm, small_sandbox):
    script = r"for byte in 342 202 254; do printf \\$byte; sleep 0.05; done"
    assert result_of(vmm, small_sandbox, script, status=0)["stdout"] == "€"


def test_short_commands_are_exact_and_leak_no_descriptors(vmm, small_sandbox):
    agent = Agent(vmm, small_sandbox)
    about = vmm.json("inspect", small_sandbox)

    def descriptors():
        guest = len(vmm.sh(small_sandbox, "ls /proc/1/fd", "-u", "root").split())
        return guest, descriptor_count(about["keeper_pid"]), descriptor_count(about["monitor_pid"])

    before = descriptors()
    for number in range(repeats(100, 10_000)):
        script = f"echo {number}; exit {number % 100}"
        assert agent.run("sh", "-c", script) == (b"%d\n" % number, number % 100)
    wait_until(
        lambda: all(now <= then for now, then in zip(descriptors(), before, strict=True)),
        "every descriptor is closed",
    )


def test_capped_output_says_how_much_was_dropped(vmm, small_sandbox):
    script = "head -c 2000000 /dev/zero; touch /tmp/done"
    number = vmm.sh(small_sandbox, script, "--detach")
    vmm.sh(small_sandbox, "until [ -e /tmp/done ]; do sleep 0.05; done")
    result = vmm.json("attach", "--json", small_sandbox, number)
    assert result["stdout_dropped"] > 0
    assert len(result["stdout"]) + result["stdout_dropped"] == 2_000_000


def test_a_background_job_lives_on_and_does_not_hold_the_command(vmm, small_sandbox):
    assert vmm.sh(small_sandbox, "sleep 7001 & echo started; exit 3", status=3) == "started"
    wait_until(lambda: sleepers(vmm, small_sandbox) == ["7001"], "the job is seen")


def test_a_timeout_kills_every_descendant(vmm, small_sandbox):
    result = result_of(vmm, small_sandbox, f"{ESCAPERS}; sleep 7004", "--timeout", "2s", status=124)
    assert result["outcome"] == "timed-out"
    assert sleepers(vmm, small_sandbox) == []


def test_kill_reaches_every_descendant(vmm, small_sandbox):
    number = vmm.sh(small_sandbox, f"{ESCAPERS}; wait", "--detach")
    wait_until(lambda: len(sleepers(vmm, small_sandbox)) == 3, "all have started")
    vmm("kill", "-s", "KILL", small_sandbox, number)
    vmm("attach", small_sandbox, number, status=137)
    assert sleepers(vmm, small_sandbox) == []


@pytest.mark.parametrize(
    ("script", "status", "outcome", "signal"),
    [("kill -KILL $$", 137, "signalled", 9), ("exit 137", 137, "exited", None)],
    ids=["signal", "exit"],
)
def test_a_signal_is_told_from_an_exit(vmm, small_sandbox, script, status, outcome, signal):
    result = result_of(vmm, small_sandbox, script, status=status)
    assert (result["outcome"], result["signal"]) == (outcome, signal)


def test_programs_that_cannot_run_give_126_and_127(vmm, small_sandbox):
    vmm("exec", small_sandbox, "--", "/etc/passwd", status=126)
    vmm("exec", small_sandbox, "--", "no-such-program", status=127)
    assert "nobody-here" in vmm.fails("exec", "-u", "nobody-here", small_sandbox, "--", "true")
    assert "/nowhere" in vmm.fails("exec", "--cwd", "/nowhere", small_sandbox, "--", "true")


def test_a_command_leads_its_session_with_default_signals(vmm, small_sandbox):
    status = vmm.text("exec", small_sandbox, "--", "cat", "/proc/self/status", "/proc/self/stat")
    assert re.findall(r"Sig(?:Blk|Ign):\s+(\w+)", status) == ["0" * 16] * 2
    stat = status.splitlines()[-1].split()
    assert stat[0] == stat[4] == stat[5]
    assert vmm.sh(small_sandbox, "yes | head -n 1") == "y"


def test_stdin_is_empty_unless_asked_for(vmm, small_sandbox):
    assert vmm.sh(small_sandbox, "cat", input=b"not for the guest") == ""


@pytest.mark.parametrize("flags", [[], ["-i"]], ids=["plain", "interactive"])
def test_an_open_stdin_does_not_hold_the_command(vmm, small_sandbox, flags):
    with vmm.spawn("exec", *flags, small_sandbox, "--", "true") as client:
        assert client.wait(PATIENCE) == 0


def test_input_and_output_stream_while_the_command_runs(vmm, small_sandbox):
    with vmm.spawn("exec", "-i", small_sandbox, "--", "cat", bufsize=0) as client:
        for line in b"one\n", b"two\n":
            client.stdin.write(line)
            assert read_until(client.stdout.fileno(), b"\n") == line
    assert client.returncode == 0


def test_a_detached_command_is_listed_and_can_be_attached(vmm, small_sandbox):
    number = vmm.sh(small_sandbox, "echo early; read word; echo $word; exit 5", "-d", "-i")
    assert [row["command"] for row in vmm.json("ps", "--json", small_sandbox)] == [int(number)]
    done = vmm("attach", "-i", small_sandbox, number, input=b"late\n", status=5)
    assert done.stdout == b"early\nlate\n"
    assert vmm.json("ps", "--json", small_sandbox) == []


def test_a_stalled_or_killed_client_harms_nobody_else(vmm, small_sandbox):
    def agent_kib():
        return int(vmm.sh(small_sandbox, "grep RssAnon /proc/1/status").split()[1])

    before = agent_kib()
    endless = "while head -c 1000000 /dev/zero; do echo >>/tmp/megabytes; done"
    with vmm.spawn("exec", small_sandbox, "--", "sh", "-c", endless) as client:
        os.read(client.stdout.fileno(), 1)
        assert [agent_kib() - before < 4096 for _ in range(3)] == [True] * 3
        client.kill()
    vmm.sh(small_sandbox, "until [ $(wc -c </tmp/megabytes) -gt 16 ]; do sleep 0.1; done")
    assert agent_kib() - before < 4096
    (row,) = vmm.json("ps", "--json", small_sandbox)
    with vmm.spawn("attach", small_sandbox, row["command"]) as client:
        read_until(client.stdout.fileno(), b"\0")
        client.kill()


def test_orphans_are_reaped_while_commands_keep_their_own_status(vmm, small_sandbox):
    agent = Agent(vmm, small_sandbox)
    orphans = f"for i in $(seq {repeats(10, 100)}); do (exit 99 &); done"
    with ThreadPoolExecutor(10) as pool:
        results = pool.map(lambda n: agent.run("sh", "-c", f"{orphans}; exit {n}")[1], range(10))
        assert list(results) == list(range(10))
    wait_until(lambda: "Z" not in vmm.sh(small_sandbox, "ps -o stat"), "no zombie is left")


def test_a_memory_hog_dies_alone_and_is_reported(vmm):
    sandbox = vmm.text("create", "--mem", "64M", "busybox")
    hog = "exec dd if=/dev/zero of=/dev/null count=1 ibs=40M obs=41M"
    assert result_of(vmm, sandbox, hog, status=137)["outcome"] == "out-of-memory"
    assert vmm.sh(sandbox, "cat /proc/self/oom_score_adj") == "0"


def test_home_and_groups_come_from_the_image(vmm, small_sandbox):
    output = vmm.sh(small_sandbox, "echo $HOME $PWD $USER $(id -u) $(id -G)", "-u", "ada")
    assert sorted(output.split()[4:]) == ["1200", "50"]
    assert output.split()[:4] == ["/home/ada", "/home/ada", "ada", "1200"]
    assert vmm.sh(small_sandbox, "echo $HOME $(id -u); touch ~/mine") == "/home/user 1000"


def test_localhost_and_descriptor_links_work(vmm, sandbox):
    script = (
        "getent hosts localhost $(hostname) >/dev/null && cat <(echo one) /dev/stdin && "
        "echo three >/dev/stdout && touch /dev/shm/a /tmp/a"
    )
    done = vmm("exec", "-i", sandbox, "--", "bash", "-c", script, input=b"two\n")
    assert done.stdout == b"one\ntwo\nthree\n"
