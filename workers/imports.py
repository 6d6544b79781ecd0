"""Tasks that bring records in."""
