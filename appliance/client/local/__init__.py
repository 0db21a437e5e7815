"""The transport for a home on this machine, and the readers of its queue and outbox."""
