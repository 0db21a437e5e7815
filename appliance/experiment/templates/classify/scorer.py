"""Scores the answers against the data set's labels/, which are at /data.

The answers, at /answers, are hostile data: parse them, and never import, unpickle or run them. What goes to
stderr is shown by `climb rehearse`, and in the appliance only to the admin, by `appliance scorer-log`.
"""

import scorekit

# The mean of the classes' recalls, so that always giving the commonest class does not pay. Others:
# scorekit.accuracy, scorekit.f1("high"), scorekit.auc("high"), or any function(labels, answers).
METRIC = scorekit.balanced_accuracy
# If rows belong together, as a patient's do, name the labels' column that says so: GROUP = "patient"
GROUP = None
# How labels/test.csv is written.
FORM = scorekit.Form(separator=",", decimal=".")

scorekit.report(scorekit.score("label", {"quality": METRIC}, group=GROUP, form=FORM))
