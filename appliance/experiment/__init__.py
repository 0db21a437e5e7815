"""A climb as its users meet it: plan.toml, a starter to copy, a rehearsal, and what came of it."""
