"""Helpers for building the documentation site."""
