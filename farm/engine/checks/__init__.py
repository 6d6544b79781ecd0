"""What stands between a refit and the bedside: screening, forecasts, dose shifts and diagnostics."""
