from tests.mapping.harness import any_block_size

__all__ = ["any_block_size"]
