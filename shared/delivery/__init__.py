"""Delivery of mapped readings to Azure Digital Twins and Azure Data Explorer (ADX)."""
