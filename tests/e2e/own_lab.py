"""A lab for one test, which may change anything in it."""

import subprocess

from harness import repeats


def in_lab(folder, script, *flags, vmm="vmm", env=None):
    """Runs a script in `folder`, and returns a reader for the files that it wrote there."""
    command = [vmm, "lab", *flags, "--timeout", str(repeats(900, 3000)), "--"]
    done = subprocess.run(
        [*command, "sh", "-ec", script], cwd=folder, env=env, capture_output=True, check=False
    )
    assert done.returncode == 0, (done.stdout + done.stderr).decode(errors="replace")
    return lambda name: (folder / name).read_text().splitlines()
