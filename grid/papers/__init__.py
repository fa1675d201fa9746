"""The tables and figures of the two papers, and the numbers that they print."""
