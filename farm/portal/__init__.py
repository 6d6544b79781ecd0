"""Pages, charts and styles. Views parse, call an action, and render."""
