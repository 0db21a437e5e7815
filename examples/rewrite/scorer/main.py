import json

import knapsack

try:
    with open("/answers/taken.json") as file:
        share = knapsack.share_of_value(json.load(file))
except (OSError, ValueError, TypeError, RecursionError):
    share = 0.0
print(json.dumps({"gauges": {"value": share}}))
