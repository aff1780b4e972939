"""Cosmos DB as a pipeline source: its queries, its watermark and its scheduled runs."""
