"""The local adapters, each of which is used when the corresponding Azure service is not configured."""
