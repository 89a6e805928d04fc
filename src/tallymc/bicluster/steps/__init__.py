"""The step method for partitions, its compiled moves, and the search for the best partition."""
