"""Readers of recordings and benchmarks, and the scene generator."""
