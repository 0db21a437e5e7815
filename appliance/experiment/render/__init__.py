"""A climb's results as words, tables, patches and a page."""
