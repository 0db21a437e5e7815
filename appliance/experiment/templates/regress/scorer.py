"""Scores the answers against the data set's labels/, which are at /data.

The answers, at /answers, are hostile data: parse them, and never import, unpickle or run them. What goes to
stderr is shown by `climb rehearse`, and in the appliance only to the admin, by `appliance scorer-log`.
"""

import scorekit

# The mean absolute error. Others: scorekit.rmse, or any function(labels, answers) for which lower is better.
METRIC = scorekit.mae
# If rows belong together, as a patient's do, name the labels' column that says so: GROUP = "patient"
GROUP = None
# How labels/test.csv is written.
FORM = scorekit.Form(separator=",", decimal=".")

scorekit.report(scorekit.score("value", {"error": METRIC}, group=GROUP, form=FORM, parse=float))
