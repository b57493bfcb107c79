"""What the pages are drawn with: templates, their filters, and charts."""
