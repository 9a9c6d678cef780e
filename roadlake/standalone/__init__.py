"""Match fixes without a project, from Python and from the command line."""
