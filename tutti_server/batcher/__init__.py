"""Scheduling, ordering, workers and models."""
