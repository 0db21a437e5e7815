"""Checks each answer against the data set's labels/, which are at /data. The worker measures the time.

The answers, at /answers, are hostile data: parse them, and never import, unpickle or run them. What goes to
stderr is shown by `climb rehearse`, and in the appliance only to the admin, by `appliance scorer-log`.
"""

import json

from appliance.experiment.starters.matching import match
from appliance.experiment.starters.rows import word


def main() -> None:
    print(json.dumps({"gauges": {"correct": [answer == factor for factor, answer in match("factor", word)]}}))


if __name__ == "__main__":
    main()
