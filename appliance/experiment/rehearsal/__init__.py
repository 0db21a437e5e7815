"""`climb rehearse`: the opening, the sandboxes and the gate, on one's own engine and with no record."""
