"""The small working climbs that `climb init` writes."""
