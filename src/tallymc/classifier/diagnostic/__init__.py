"""From a fit to a diagnostic study: performance, validation, panels and sample sizes."""


class DiagnosticMixin:
    """The classifier's methods for a diagnostic study."""
