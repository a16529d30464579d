"""
A coding agent's undo loop: each attempt runs in a transaction, and only one that passes is kept.

    python3 undo_loop.py [IMAGE]
"""

import sys

from vmm import CommandFailed, Sandbox

PROGRAM = "echo $(($1 - $2))\n"
TEST = '[ "$(sh add.sh 2 2)" = 4 ] && [ "$(sh add.sh 2 3)" = 5 ]\n'

# A model would write these, and would be shown why each one failed.
ATTEMPTS = [
    "sed -i 's/ - / * /' add.sh",
    "rm -rf ~/*",
    "sed -i 's/ - / + /' add.sh",
]

with Sandbox(sys.argv[1] if sys.argv[1:] else "python") as sandbox:
    sandbox.write("add.sh", PROGRAM)
    sandbox.write("test.sh", TEST)
    for attempt in ATTEMPTS:
        try:
            with sandbox.transaction():
                sandbox.exec(attempt, check=True)
                sandbox.exec(["sh", "test.sh"], check=True)
        except CommandFailed:
            print("undone:", attempt)
        else:
            print("kept:", attempt)
            break
    print(sandbox.read_text("add.sh"), end="")
