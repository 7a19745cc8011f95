"""Save finished fits in a directory, keyed by a hash of everything that determines them."""
