"""Jobs, grants and climbs under random kills and faults: is anything run twice, lost or left behind?

The seed fixes which faults come in which order; where exactly each lands is up to the scheduler. The last
sixth of the faults meet one `appliance serve` that is never killed, so that its memory and descriptors can be
watched. The home is on a small tmpfs, so that its disk can really be filled.
"""
