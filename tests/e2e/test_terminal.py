"""`vmm exec -it`, driven from a real terminal."""

import os
import signal
import termios

import pytest
from harness import PATIENCE
from processes import read_until


class Terminal:
    def __init__(self, vmm, sandbox):
        self.master, self.slave = os.openpty()
        termios.tcsetwinsize(self.master, (31, 113))
        self.settings = termios.tcgetattr(self.slave)
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.slave)
        command = ("bash", "--norc", "-i")
        self.client = vmm.spawn(
            "exec", "-it", "-e", "PS1=ready>", sandbox, "--", *command, **streams
        )
        read_until(self.master, b"ready>")

    def type(self, keys, until):
        os.write(self.master, keys)
        return read_until(self.master, until)


@pytest.fixture
def terminal(vmm, sandbox):
    opened = Terminal(vmm, sandbox)
    yield opened
    opened.client.kill()
    opened.client.wait()
    os.close(opened.master)
    os.close(opened.slave)


def test_bash_is_interactive_and_the_terminal_is_put_back(terminal):
    assert b"/dev/pts/" in terminal.type(b"tty; echo $((6*7))!\r", b"42!")
    os.write(terminal.master, b"exit 9\r")
    assert terminal.client.wait(PATIENCE) == 9
    assert termios.tcgetattr(terminal.slave) == terminal.settings


def test_the_size_and_its_changes_reach_the_program(terminal):
    watcher = b"""sh -c 'trap "stty size; exit" WINCH; stty size; while sleep 0.1; do :; done'\r"""
    terminal.type(watcher, b"31 113")
    termios.tcsetwinsize(terminal.master, (50, 132))
    terminal.client.send_signal(signal.SIGWINCH)
    read_until(terminal.master, b"50 132")


def test_ctrl_c_interrupts_the_foreground_job_only(terminal):
    terminal.type(b"echo $((6*7))! | cat - /dev/tty\r", b"42!")
    terminal.type(b"\x03", b"ready>")
    terminal.type(b"echo status $?\r", b"status 130")
