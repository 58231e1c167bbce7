"""One module a command, each with a `command` function that imports its work only when called."""
