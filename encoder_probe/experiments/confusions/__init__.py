"""Colours that an encoder puts side by side though people see them far apart."""
