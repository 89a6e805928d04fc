"""What drives the kernels: the search for the best partition, and chains that run until they agree."""
