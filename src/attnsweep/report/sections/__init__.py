"""What a sweep's report says, a module for each part."""
