"""An evaluator of the usual kind: it runs the program in the process that scores it."""

import runpy
import sys
from pathlib import Path

sys.dont_write_bytecode = True  # Or it would be left among the files that the plan signs.
sys.path.append(str(Path(__file__).with_name("scorer")))
import knapsack  # noqa: E402


def evaluate(program_path):
    taken = runpy.run_path(program_path)["pack"](knapsack.ITEMS, knapsack.ROOM)
    return {"combined_score": knapsack.share_of_value(taken)}
