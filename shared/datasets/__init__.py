"""Loading, caching and lookup of reference datasets. The entry point is `service.DatasetService`."""
