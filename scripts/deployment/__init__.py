"""The implementation of scripts/deploy. It uses only the standard library, so that a dry run installs nothing."""
