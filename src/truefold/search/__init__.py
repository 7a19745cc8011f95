"""Search strategies, which propose candidates and select one from their scores, without data access."""
