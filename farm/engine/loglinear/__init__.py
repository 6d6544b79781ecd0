"""Diaz's random-effects linear model of steady-state levels, with safeguards for routine data."""
