"""Parsing, caching and upload of DTDL models, which define the properties of a twin."""
