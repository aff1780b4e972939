"""Device message delivery, and dead-letter storage for messages from any source."""
