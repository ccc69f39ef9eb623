"""What a broker keeps of many filters, and which few it sends on. Start at `covering_set`."""
