"""What came of a climb, gathered from its records."""
