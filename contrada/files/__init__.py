"""Files as people save them, and the JSON and SQLite that Contrada writes.

`text` decodes them all. `events` reads a file of events, by way of `json_events` or `table_events`.
`yaml_document` reads the cluster and scenario files. `json_lines` and `database` are for writing.
"""
