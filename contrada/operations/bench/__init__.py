"""Measuring a running cluster, from processes that use only the public client."""
