"""`python -m shardfeed_services` is the `shardfeed` command."""

from shardfeed_services.cli import main

main()
