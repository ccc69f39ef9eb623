"""Other ways into a cluster. Each is an ordinary client, in a broker's process."""
