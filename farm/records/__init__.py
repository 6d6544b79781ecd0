"""Patients, and what happened to them. A correction supersedes a row and keeps it."""
