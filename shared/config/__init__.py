"""The Product, Dataset and Pipeline documents: their models, parsing, validation and storage."""
