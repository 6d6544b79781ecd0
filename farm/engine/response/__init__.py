"""Yes/no outcomes and scores against exposure: sigmoid Emax with patient effects."""
