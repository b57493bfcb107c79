"""What an operator reads, as records of plain data."""
