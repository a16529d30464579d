"""
A code interpreter: cells share their variables, an error loses none, and figures come back as PNG.

    python3 code_interpreter.py [--no-plot]

`make interpreter` makes its image.
"""

import sys
from pathlib import Path

from vmm import Sandbox

SALES = "month,units\n1,120\n2,135\n3,160\n4,185\n"

# A model would write these.
CELLS = [
    "import numpy; month, units = numpy.loadtxt('sales.csv', delimiter=',', skiprows=1).T",
    "print('sold', int(unit.sum()))",
    "print('sold', int(units.sum()))",
    "round(float(numpy.polyfit(month, units, 1)[0]), 1)",
]
PLOT = "import matplotlib.pyplot as plt; plt.plot(month, units);"

with Sandbox("interpreter") as sandbox:
    sandbox.write("sales.csv", SALES)
    for cell in CELLS + ([] if "--no-plot" in sys.argv else [PLOT]):
        print(">>>", cell)
        run = sandbox.python(cell, on_stdout=sys.stdout.write)
        if run.error:
            print(f"{run.error.name}: {run.error.value}")
        if run.value:
            print(run.value)
        for number, figure in enumerate(run.figures, 1):
            Path(f"figure-{number}.png").write_bytes(figure)
            print(f"saved figure-{number}.png")
