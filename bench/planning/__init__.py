"""Resolves cells to the jobs that tasks share."""
