from tests.sources.harness import cosmos_proxy, small_pages, source_harness

__all__ = ["cosmos_proxy", "small_pages", "source_harness"]
