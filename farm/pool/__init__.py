"""Snapshots of the pooled records, the models fitted to them, and which one is live."""
