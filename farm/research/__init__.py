"""Learning from the pool: response models of outcomes, genotypes, and the studies that curators run."""
