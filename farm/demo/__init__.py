"""The demo: example sites, accounts and records. Only `dosefarm demo` loads it."""
