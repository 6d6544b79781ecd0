"""Tasks that study the pool."""
