"""What a run returns, in memory and on disk."""
