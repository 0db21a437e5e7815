"""Marks each answer right or wrong against the data set's labels/, which are at /data.

The answers, at /answers, are hostile data: parse them, and never import, unpickle or run them. What goes to
stderr is shown by `climb rehearse`, and in the appliance only to the admin, by `appliance scorer-log`.
"""

import json
import sys

from appliance.experiment.starters.matching import match
from appliance.experiment.starters.rows import word


def main() -> None:
    pairs = match("label", word)
    if unused := sorted({label for label, _ in pairs} - {answer for _, answer in pairs}):
        print(f"Classes that no answer gives, and that may be misspelt: {unused[:10]}", file=sys.stderr)
    correct = [int(answer == label) for label, answer in pairs]
    print(f"{sum(correct)} of {len(correct)} correct", file=sys.stderr)
    # One value for each item, so that the closing can allow for which items were drawn.
    print(json.dumps({"gauges": {"accuracy": correct}}))


if __name__ == "__main__":
    main()
