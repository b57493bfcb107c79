"""Text that users give: database addresses, paths, and what is safe to store or show."""
