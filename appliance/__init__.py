"""Receipt Appliance: runs what a person signed, at most once, in a sealed container.

The public Python surface is `appliance.client` and `appliance.climb`. Every other module is internal.
"""

__version__ = "0.4.0"
