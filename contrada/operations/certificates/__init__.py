"""`contrada certs`: issuing certificates, and judging those on disk."""
