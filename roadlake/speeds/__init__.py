"""Speeds per directed road segment: measured by window, typical by hour, and predicted."""
