"""The transport for a gateway, and what the two say to each other."""
