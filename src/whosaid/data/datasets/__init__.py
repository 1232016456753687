"""Public data sets, fetched and prepared as whosaid projects."""
