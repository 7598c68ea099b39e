"""The trainer, its losses and its recipes."""
