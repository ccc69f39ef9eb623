"""Importing other clusters' events. To export is only to let their gateways subscribe."""
