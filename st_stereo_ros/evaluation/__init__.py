"""Accuracy and speed, beside a classical peer."""
