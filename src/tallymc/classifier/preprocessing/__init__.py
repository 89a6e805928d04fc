"""From a labelled table to the numbers that a model is declared on."""
