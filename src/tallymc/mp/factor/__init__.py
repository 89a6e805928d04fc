"""The default model: sparse class differences and a low-rank covariance, at a cost linear in genes."""
