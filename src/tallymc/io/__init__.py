"""Reading count tables, labels, alignments and category tables; writing results."""
