"""Benchmarks of Twin Mapper against peers: the scripts that users would otherwise write. See `cases/`."""
