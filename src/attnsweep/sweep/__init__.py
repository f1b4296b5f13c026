"""Starting servers, measuring them, and stopping them."""
