"""Drugs: their units, targets, products, limits, cautions and models, all as data."""
