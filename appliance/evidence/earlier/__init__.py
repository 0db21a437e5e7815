"""The rules of climbs whose plans are of version 1 or 2. No worker runs those, and their evidence remains."""
