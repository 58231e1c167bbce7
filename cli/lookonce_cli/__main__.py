"""`python -m lookonce_cli`, for a checkout that is not installed."""

from lookonce_cli.main import main

main()
