"""Charts as SVG, and numbers as text, for pages and reports alike. Free of Django."""
