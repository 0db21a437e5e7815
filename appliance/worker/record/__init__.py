"""From an outcome to its record: in the ledger first, then in the outbox. Nothing here can run a job."""
