"""What local locks and cluster locks share."""
