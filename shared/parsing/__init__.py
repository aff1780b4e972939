"""Parses cell text into timestamps, numbers and other JSON values."""
