"""From a table of categories to the codes and 0/1 columns that the model sees."""
