"""The interpreter's server. `py` runs this, with a socket that already listens."""

import sys

if sys.version_info < (3, 9):  # noqa: UP036
    sys.exit("py: the interpreter needs Python 3.9 or later, and python3 is " + sys.version[:6])

# The installed files stay as they are, also where this user could add to them.
wanted, sys.dont_write_bytecode = sys.dont_write_bytecode, True
from vmm_interpreter import supervisor  # noqa: E402

sys.dont_write_bytecode = wanted
supervisor.main(preload="--preload" in sys.argv)
