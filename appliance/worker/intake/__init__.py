"""From what arrives in the inbox and the queue to the boundary. Nothing here can spend or run."""
