"""The results of a sweep, as tables, files, plots and a page."""
