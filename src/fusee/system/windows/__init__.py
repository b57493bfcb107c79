"""The Windows side. A handle here is the kernel's own, never a descriptor of the C library."""
