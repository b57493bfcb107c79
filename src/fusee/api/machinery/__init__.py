"""What the public classes do their work with. Users import nothing from here."""
