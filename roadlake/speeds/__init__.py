"""Measured speeds per directed road segment and window."""
