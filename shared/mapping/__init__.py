"""Converts the rows of files and device messages to readings, as a Product's mapping specifies."""
