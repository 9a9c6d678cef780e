"""Tables for apps."""
