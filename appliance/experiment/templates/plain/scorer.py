"""Scores the answers against the data set's labels/, which are at /data.

The answers, at /answers, are hostile data: parse them, and never import, unpickle or run them. What goes to
stderr is shown by `climb rehearse`, and in the appliance only to the admin, by `appliance scorer-log`.
"""

import scorekit

# How labels/test.csv is written.
FORM = scorekit.Form(separator=",", decimal=".")

scorekit.report(scorekit.score("label", {"accuracy": scorekit.accuracy}, form=FORM))
