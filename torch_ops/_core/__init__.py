"""What the rest of the package shares: the runtime, signatures, and what is defined."""
