"""Files into records. `actions` is what a manager does; `jobs` is what a worker does, by way of a `plan`."""
