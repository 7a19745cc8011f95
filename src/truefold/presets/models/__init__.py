"""One module per preset, named after the preset. Each defines `build_model(problem)`."""
