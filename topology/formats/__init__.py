"""A reader for each format of graph file. Each takes the text and fills a GraphBuilder."""
