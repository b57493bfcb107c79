"""Starting, finding, signalling and ending processes."""
