"""The model in PyMC, for priors and models that users write. Nothing else imports PyMC."""
