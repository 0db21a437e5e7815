"""The sealed container: its supervisor, the protocol and the pool, over a back end that knows the engine."""
