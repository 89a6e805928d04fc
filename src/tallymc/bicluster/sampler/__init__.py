"""What drives the kernels: the search, and chains that run until they agree."""
