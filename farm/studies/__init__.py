"""Studies of a data set, each with a report. The commands, the portal and Python share them. Free of Django."""
