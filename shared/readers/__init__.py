"""Reads delimited text, JSON and workbooks into blocks of rows."""
