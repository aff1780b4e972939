"""Operations across all documents: the status report, clearing failures, and retention."""
