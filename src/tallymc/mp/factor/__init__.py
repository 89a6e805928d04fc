"""The default model: sparse class differences and a low-rank covariance, linear in genes."""
