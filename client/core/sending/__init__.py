"""The way out: from `publish` to the broker's acknowledgement."""
