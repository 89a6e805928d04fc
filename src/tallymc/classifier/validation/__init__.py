"""What refits in folds say about a fit's probabilities, error and samples."""
