"""A space's results as a page, tables and figures."""
