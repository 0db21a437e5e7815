"""The snapshot, the review and signing: all that an operator must trust."""
