"""
Runs commands and Python in vmm's sandboxes, through their sockets.

    with vmm.Sandbox("python") as s:
        print(s.exec("uname -a").stdout)
"""

from .blocking import Command, Forks, Sandbox, Transaction
from .commands import AsyncCommand, CommandFailed, Denial, Result
from .errors import Disconnected, Error, ProtocolError, SandboxGone, TooLarge
from .files import Entry
from .interpreter import Execution, PythonError
from .options import Options
from .remote import (
    Transfer,
    async_pull,
    async_push,
    async_remove_snapshot,
    pull,
    push,
    remove_snapshot,
)
from .sandbox import AsyncForks, AsyncSandbox
from .transaction import AsyncTransaction

__all__ = [
    "AsyncCommand",
    "AsyncForks",
    "AsyncSandbox",
    "AsyncTransaction",
    "Command",
    "CommandFailed",
    "Denial",
    "Disconnected",
    "Entry",
    "Error",
    "Execution",
    "Forks",
    "Options",
    "ProtocolError",
    "PythonError",
    "Result",
    "Sandbox",
    "SandboxGone",
    "TooLarge",
    "Transaction",
    "Transfer",
    "async_pull",
    "async_push",
    "async_remove_snapshot",
    "pull",
    "push",
    "remove_snapshot",
]
