"""Runs jobs: workers, the job store, progress and provenance."""
