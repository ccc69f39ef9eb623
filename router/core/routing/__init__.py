"""The tree of brokers, the filters that stand on its links, and the events that follow them."""
