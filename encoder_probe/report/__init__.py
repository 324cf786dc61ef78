"""Figures, tables and the HTML page, built from the stores alone."""
