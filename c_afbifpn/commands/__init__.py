"""The subcommands of `c-afbifpn`. Each has `add_arguments(parser)` and `run(args)`."""
