"""The SQL catalog: the truth about files, offsets, windows and maps."""
