"""The adapters for Azure services."""
