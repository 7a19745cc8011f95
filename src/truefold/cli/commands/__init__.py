"""One module per command, with `add_arguments` and `run_command`. Its docstring is the command's help."""
