"""The steps of the sort, which the strategies share."""
