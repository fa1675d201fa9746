"""Fast paths. Each is tested against a plain version."""
