"""Whole models: what is common to every front end."""
