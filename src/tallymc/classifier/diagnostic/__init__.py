"""From a fit to a diagnostic study: performance, validation, panels and sample sizes."""

from tallymc.classifier.diagnostic.mixin import DiagnosticMixin

__all__ = ["DiagnosticMixin"]
