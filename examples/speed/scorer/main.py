"""Checks each answer. It gives no time: `wall_seconds` comes from the worker's clock."""

import scorekit

scorekit.report(scorekit.score("length", {"correct": scorekit.accuracy}))
