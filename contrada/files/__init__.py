"""Reading the files that users write, and writing Contrada's own.

- `text` turns any of them into text.
- `events` reads a file of events, by way of `json_events` or `table_events`. The rows of a table
  come from `rows`, and the types of their cells from `columns` and `numbers`.
- `yaml_document` reads the cluster and scenario files.
- `json_lines`, `database` and `atomic` are for writing.
"""
