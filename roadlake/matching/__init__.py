"""Match GPS traces to roads."""
