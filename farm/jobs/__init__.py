"""Background work as leased rows. The broker only wakes a worker: the row says what is to be done, and by whom."""
