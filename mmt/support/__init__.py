"""Files, locks, messages, random streams and the libraries that need taming."""
