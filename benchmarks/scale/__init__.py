"""How the time and memory of every command and Python entry point grow with the input."""
