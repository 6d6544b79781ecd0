"""One- and two-compartment models, for levels drawn at any time. See docs/compartmental.md."""
