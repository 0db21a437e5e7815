"""An earlier name, kept until its importers have moved."""

from appliance.client.advice import closing_words as closing_words
from appliance.client.local.closings import _count_pairs as _count_pairs
