"""One reader per format, all giving the same indexed list of faces."""
