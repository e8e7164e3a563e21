"""Recipes, the fit loop and linear probes."""
