"""The compiled moves on partitions. They see arrays and a Generator, and nothing of PyMC."""
