"""What every server process needs: settings, tokens, ports, signals and the machine's limits."""
