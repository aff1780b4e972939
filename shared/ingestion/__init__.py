"""File ingestion: queues each uploaded file, delivers its readings and stores its receipt."""
