"""A backbone joined with a fusion, and the search over its output."""
