"""The shape of a cluster.

`cluster_file` reads the `model` that brokers run on, with the help of the other `cluster_` modules.
`graph_files` and `generators` make the networks that simulations run on, which `graph` prepares.
Both kinds get their spanning tree from `tree`.
"""
