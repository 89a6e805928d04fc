"""The table and its probability, in NumPy: 0/1 columns, their statuses, and partitions."""
