"""What every server process needs: settings, tokens, ports, signals, lifelines and the machine's limits."""
