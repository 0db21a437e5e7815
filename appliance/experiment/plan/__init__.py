"""From `plan.toml` to an open climb."""
