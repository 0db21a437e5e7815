"""Gives the root mean squared error as a list, so that the closing can allow for the draw of patients."""

import scorekit

scorekit.report(scorekit.score("outcome", {"rmse": scorekit.rmse}))
