"""Marks each answer right or wrong. There is one gauge for each condition that the images come in."""

import scorekit

items = scorekit.join("label")
rows = scorekit.read_rows(scorekit.LABELS, {"condition": str})
# An image comes once in each condition, so the values of any one gauge are independent.
gauges = {}
for row, label, answer in zip(rows, items.labels, items.answers, strict=True):
    gauges.setdefault(row["condition"], []).append(answer == label)
scorekit.report({**gauges, "answered": items.answered})
