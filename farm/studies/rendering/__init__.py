"""A report as text, HTML and CSV."""
