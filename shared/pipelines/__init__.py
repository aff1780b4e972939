"""Batch processing of messages through pipeline stages to a destination. Entry points use `runner.PipelineRunner`."""
