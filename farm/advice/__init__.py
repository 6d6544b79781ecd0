"""Recommendations, alerts and consult notes."""
