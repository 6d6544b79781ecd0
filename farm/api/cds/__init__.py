"""CDS Hooks: stores what was prefetched, and answers with the advice that the portal then gives."""
