"""What a climb does not show. Every result carries these."""

LIMITS = (
    "There is no proposer: the referee judges the candidates that it is given, and invents none.",
    "The winner is a local optimum only: the best of what was tried, not the best there is.",
    "Gauges are only as good as their author: what they do not measure can get worse unseen.",
    "Digests see bytes, not meaning: a changed comment or seed is a new method.",
    "Pattern D (triple-shift) fires often by design: it is a reason to look, not an accusation.",
    "Open scores leak a little with each attempt, so the best of them is inflated.",
    "A confirmation shows that the winner, as written, beats the baseline on items like the sealed ones. "
    "It assumes independent units, can miss a rare failure, and says nothing of other data.",
)
